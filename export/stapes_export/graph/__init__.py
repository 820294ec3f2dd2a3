"""From a stack of layers to the ONNX graph of one step."""
