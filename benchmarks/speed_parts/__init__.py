"""The parts of benchmarks/speed.py. Each has `run(options) -> Report`."""
