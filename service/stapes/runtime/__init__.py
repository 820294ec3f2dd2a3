"""Runs a bundle's graph on ONNX Runtime, with each stream's state in a slot."""
