"""One-node models of each op, with random weights and inputs and NumPy's answer in float64."""

import math
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from stapes_export import ops
from stapes_models.stack import IDENTITY

FORMULAS = {
    "identity": lambda x, a, b: x,
    "tanh": lambda x, a, b: np.tanh(x),
    "relu": lambda x, a, b: np.maximum(x, 0),
    "sigmoid": lambda x, a, b: sigmoid(x),
    "affine": lambda x, a, b: a * x + b,
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "hard_sigmoid": lambda x, a, b: np.clip(0.2 * x + 0.5, 0, 1),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(np.minimum(x, 0)), x),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
    "swoosh": lambda x, a, b: np.logaddexp(0, x - a) - 0.08 * x - b,
    "gelu": lambda x, a, b: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x, a, b: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "swish": lambda x, a, b: x * sigmoid(x - b),
    "clamp": lambda x, a, b: np.clip(x, a, b),
}


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def activate(x, activation):
    return FORMULAS[activation.name](x, activation.alpha, activation.beta)


@dataclass
class Case:
    op: ops.Op
    weights: dict
    inputs: dict
    expected: list

    def model(self):
        def describe(name, array):
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, kind, [None] * array.ndim)

        graph = helper.make_graph(
            [self.op.node],
            "op",
            [describe(name, array) for name, array in self.inputs.items()],
            [
                describe(name, array.astype(self.inputs["x"].dtype))
                for name, array in zip(self.op.node.output, self.expected, strict=True)
            ],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        return helper.make_model(
            graph, opset_imports=ops.OPSETS, ir_version=ops.IR_VERSION, functions=[self.op.function]
        )

    def session(self, precision=None, instruction_set=None):
        """Without a precision, the fallback. With one, the model has no fallback to run."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        model = self.model()
        if precision:
            from stapes.native.ops import register

            register(options, precision, instruction_set)
            del model.functions[:]
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def run(self, precision=None, instruction_set=None):
        return self.session(precision, instruction_set).run(None, self.inputs)


def random_arrays(dtype, **shapes):
    """Each shape is a tuple, or a (tuple, spread) pair. None is left out."""
    random = np.random.default_rng(list(map(ord, "".join(shapes))))
    arrays = {}
    for name, shape in shapes.items():
        if shape is not None:
            shape, spread = shape if isinstance(shape[0], tuple) else (shape, 1)
            arrays[name] = random.normal(0, spread, shape).astype(dtype)
    return arrays


def wide(arrays):
    return {name: array.astype(np.float64) for name, array in arrays.items()}


def present(arrays, *names):
    return [name if name in arrays else None for name in names]


def spans(batch, frames):
    """Whole, cut at either end, empty, backwards and out of range, in turn."""
    kinds = [(0, frames), (1, frames), (0, frames - 1), (0, 0), (2, 1), (-(2**31), 2**31 - 1)]
    return np.array([kinds[row % len(kinds)] for row in range(batch)], np.int32).reshape(batch, 2)


def valid_frames(span, frames):
    times = np.arange(frames)
    return ((times >= span[:, :1]) & (times < span[:, 1:]))[..., None]


def linear_case(rows, inputs, outputs, *, bias=True, activation=IDENTITY, stored=np.float32):
    weights = random_arrays(
        stored, weight=((inputs, outputs), inputs**-0.5), bias=(outputs,) if bias else None
    )
    feeds = random_arrays(np.float32, x=(*rows, inputs))
    w = wide(weights)
    y = activate(feeds["x"] @ w["weight"] + w.get("bias", 0), activation)
    op = ops.linear("x", *present(w, "weight", "bias"), output="y", activation=activation)
    return Case(op, weights, feeds, [y])


def norm_case(rows, width, *, center=True, affine=True, stored=np.float32):
    weights = random_arrays(stored, scale=(width,), bias=(width,)) if affine else {}
    feeds = {"x": random_arrays(np.float32, x=((*rows, width), 3))["x"] + np.float32(2)}
    w, x = wide(weights), wide(feeds)["x"]
    x = x - center * x.mean(-1, keepdims=True)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * w.get("scale", 1) + w.get("bias", 0)
    op = ops.norm("x", *present(w, "scale", "bias"), output="y", epsilon=0.25, center=center)
    return Case(op, weights, feeds, [y])


def activation_case(x, activation):
    op = ops.activation("x", output="y", activation=activation)
    return Case(op, {}, {"x": x}, [activate(x.astype(np.float64), activation)])


def joined_frames(batch, frames, width, history):
    """The inputs of a convolution, what it runs over, and its outputs' names and new history."""
    feeds = random_arrays(
        np.float32, x=(batch, frames, width), history=(batch, history, width) if history else None
    )
    feeds["span"] = spans(batch, frames)
    joined = wide(feeds)["x"] * valid_frames(feeds["span"], frames)
    if not history:
        return feeds, joined, ["y"], []
    joined = np.concatenate([feeds["history"], joined], axis=1)
    return feeds, joined, ["y", "next_history"], [joined[:, frames:]]


def row_conv_case(batch, frames, width, taps, *, stored=np.float32):
    weights = random_arrays(stored, weight=(taps, width))
    feeds, joined, outputs, kept = joined_frames(batch, frames, width, taps - 1)
    y = sum(row * joined[:, tap : tap + frames] for tap, row in enumerate(wide(weights)["weight"]))
    op = ops.row_conv("x", *present(feeds, "history"), "span", "weight", outputs=outputs, taps=taps)
    return Case(op, weights, feeds, [y, *kept])


def conv2d_case(
    batch, frames, bins, shape, *, history, stride, padding, activation=IDENTITY, stored=np.float32
):
    weights = random_arrays(stored, weight=(shape, np.prod(shape[1:]) ** -0.5), bias=shape[:1])
    feeds, joined, outputs, kept = joined_frames(batch, frames, shape[1] * bins, history)
    image = joined.reshape(batch, history + frames, shape[1], bins)
    image = np.pad(image, [(0, 0), (0, 0), (0, 0), padding])
    windows = np.lib.stride_tricks.sliding_window_view(image, shape[2:], axis=(1, 3))
    windows = windows[:, :: stride[0], :, :: stride[1]]
    w = wide(weights)
    y = np.einsum("btcfij,ocij->btof", windows, w["weight"]) + w["bias"][:, None]
    y = activate(y, activation).reshape(*y.shape[:2], y.shape[2] * y.shape[3])
    op = ops.conv2d(
        *["x", *present(feeds, "history"), "span", "weight", "bias"],
        outputs=outputs,
        shape=shape,
        stride=stride,
        frequency_padding=padding,
        activation=activation,
    )
    return Case(op, weights, feeds, [y, *kept])


def lstmp_case(
    batch, frames, inputs, cells, projected, *, peepholes=True, unroll=False, stored=np.float32,
    **settings,
):  # fmt: skip
    cell, width = ops.Cell(**settings), projected or cells
    weights = random_arrays(
        stored,
        input_weight=((inputs, 4 * cells), inputs**-0.5),
        recurrent_weight=((width, 4 * cells), 0.5 * width**-0.5),
        bias=((4 * cells,), 0.3),
        projection=((cells, width), cells**-0.5) if projected else None,
        peepholes=((3, cells), 0.3) if peepholes else None,
    )
    feeds = random_arrays(np.float32, x=(batch, frames, inputs), h=(batch, width), c=(batch, cells))
    feeds["span"] = spans(batch, frames)
    op = ops.lstmp(
        *feeds,
        *present(weights, "input_weight", "recurrent_weight", "bias", "projection", "peepholes"),
        outputs=["y", "next_h", "next_c"],
        cell=cell,
        frames=frames if unroll else None,
    )
    return Case(op, weights, feeds, run_lstmp(cell, wide(weights), **wide(feeds)))


def run_lstmp(cell, weights, x, h, c, span):
    def clip(value, limit):
        return np.clip(value, -limit, limit) if limit > 0 else value

    see_i, see_f, see_o = weights.get("peepholes", (0, 0, 0))
    valid = valid_frames(span, x.shape[1])
    y = np.zeros((*x.shape[:2], h.shape[1]))
    for time in range(x.shape[1])[:: -1 if cell.reverse else 1]:
        z = x[:, time] @ weights["input_weight"] + h @ weights["recurrent_weight"] + weights["bias"]
        i, f, g, o = np.split(z, 4, axis=1)
        i = activate(i + see_i * c, cell.gate_activation)
        f = activate(f + see_f * c + cell.forget_bias, cell.gate_activation)
        new_c = clip(f * c + i * activate(g, cell.candidate_activation), cell.cell_clip)
        o = activate(o + see_o * new_c, cell.gate_activation)
        new_h = o * activate(new_c, cell.cell_activation)
        if "projection" in weights:
            new_h = activate(new_h @ weights["projection"], cell.projection_activation)
            new_h = clip(new_h, cell.projection_clip)
        h, c = np.where(valid[:, time], new_h, h), np.where(valid[:, time], new_c, c)
        y[:, time] = new_h * valid[:, time]
    return [y, h, c]


def attention_case(batch, heads, size, chunk, history, memories):
    places, width = memories + history + chunk, heads * size
    weights = random_arrays(
        np.float32, offsets=(2, heads, places, size), scores=(heads, chunk, places)
    )
    feeds = random_arrays(np.float32, x=((batch, chunk, width), size**-0.5))
    feeds |= random_arrays(np.float16, window=(batch, history + chunk, 2 * width))
    feeds["span"] = (spans(batch, chunk) - np.int64([2, 0])).clip(-999, 999).astype(np.int32)
    w, given = wide(weights), wide(feeds)
    window = np.pad(given["window"], [(0, 0), (memories, 0), (0, 0)])
    keys, values = np.einsum("bpkhd->kbhpd", window.reshape(batch, places, 2, heads, size))
    queries = given["x"].reshape(batch, chunk, heads, size)
    shares = np.exp(np.einsum("bthd,bhpd->bhtp", queries, keys + w["offsets"][0]) + w["scores"])
    valid = valid_frames(feeds["span"] + history, history + chunk)
    shares[..., memories:] *= valid[:, None, None, :, 0]
    y = np.einsum("bhtp,bhpd->bthd", shares / shares.sum(-1)[..., None], values + w["offsets"][1])
    sizes = {"heads": heads, "chunk": chunk, "history": history, "memories": memories}
    op = ops.attention("x", "window", "span", "offsets", "scores", output="y", **sizes)
    return Case(op, weights, feeds, [y.reshape(batch, chunk, width)])
