"""Runs a libnd4j or Paddle layer on NumPy, on the ONNX fallback or on the fused op."""

import numpy as np
import onnxruntime

from stapes_export.variants import layer_to_onnx

ROUTES = ("numpy", "fallback", "fused")


def run_layer(route, layer, precision="float32", **arguments):
    """The layer's outputs by name."""
    if route == "numpy":
        result = layer(**arguments)
        named = {"y": result} if isinstance(result, np.ndarray) else result._asdict()
        return {name: value for name, value in named.items() if value is not None}
    return run_model(route, layer_to_onnx(layer, **arguments), arguments, precision)


def run_model(route, model, arguments, precision="float32"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if route == "fused":
        from stapes.native import ops

        ops.register(options, precision)
        del model.functions[:]  # so that nothing but the kernel can run the nodes
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {
        value.name: np.asarray(
            arguments["y" if value.name == "y0" else value.name],
            np.int64 if "int64" in value.type else np.float32,
        )
        for value in session.get_inputs()
    }
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def assert_outputs(found, expected, atol):
    assert expected
    for name, value in expected.items():
        assert found[name].shape == np.shape(value), name
        np.testing.assert_allclose(found[name], value, rtol=0, atol=atol, err_msg=name)


def random_tensors(seed, **shapes):
    """float64 values that float32 holds exactly."""
    random = np.random.default_rng(seed)
    return {
        name: random.uniform(-1, 1, shape).astype(np.float32).astype(np.float64)
        for name, shape in shapes.items()
    }
