"""Element-wise functions in standard ONNX."""

import math

from stapes.errors import ModelError
from stapes_export.ops.function import Body, Op
from stapes_models.stack import Activation

PLAIN = {
    "tanh": "Tanh",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "softsign": "Softsign",
    "softplus": "Softplus",
}
WITH_ALPHA = {"leaky_relu": "LeakyRelu", "thresholded_relu": "ThresholdedRelu", "elu": "Elu"}


def activate(body: Body, x: str, function: Activation) -> str:
    alpha, beta = float(function.alpha), float(function.beta)
    match function.name:
        case "identity":
            return x
        case name if name in PLAIN:
            return body(PLAIN[name], x)
        case name if name in WITH_ALPHA:
            return body(WITH_ALPHA[name], x, alpha=alpha)
        case "hard_sigmoid":
            return body("HardSigmoid", x, alpha=0.2, beta=0.5)
        case "affine":
            return body("Add", body("Mul", x, body.number(alpha, x)), body.number(beta, x))
        case "scaled_tanh":
            squashed = body("Tanh", body("Mul", x, body.number(beta, x)))
            return body("Mul", squashed, body.number(alpha, x))
        case "swish":
            return body("Mul", x, body("Sigmoid", body("Sub", x, body.number(beta, x))))
        case "swoosh":
            bend = body("Softplus", body("Sub", x, body.number(alpha, x)))
            line = body("Add", body("Mul", x, body.number(0.08, x)), body.number(beta, x))
            return body("Sub", bend, line)
        case "gelu":
            erf = body("Erf", body("Mul", x, body.number(math.sqrt(0.5), x)))
            half = body("Mul", x, body.number(0.5, x))
            return body("Mul", half, body("Add", erf, body.number(1.0, x)))
        case "gelu_tanh":
            cubic = body("Mul", body("Mul", body("Mul", x, x), x), body.number(0.044715, x))
            scaled = body("Mul", body("Add", x, cubic), body.number(math.sqrt(8 / math.pi), x))
            return body("Mul", x, body("Sigmoid", scaled))
        case "clamp":
            return body.clamp(x, alpha, beta)
    raise ModelError(f"unsupported activation '{function.name}'")


def activation_attributes(key: str, function: Activation) -> dict[str, str | float]:
    return {
        key: function.name,
        f"{key}_alpha": float(function.alpha),
        f"{key}_beta": float(function.beta),
    }


def activation(x: str, *, output: str, activation: Activation) -> Op:
    body = Body()
    y = body("Identity", activate(body, "x", activation))
    attributes = activation_attributes("activation", activation)
    return body.finish("Activation", {"x": x}, {y: output}, attributes)
