"""Streaming models on Whisper's encoder. Only `whisper` and `merging` do without PyTorch."""
