"""How a model becomes a bundle: ONNX builders, importers and verification."""
