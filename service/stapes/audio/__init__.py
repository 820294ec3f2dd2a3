"""Bytes to samples: files, containers, raw encodings and resampling."""
