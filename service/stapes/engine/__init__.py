"""Runs many streams as batches, on worker threads."""

from stapes.engine.engine import Engine, Statistics
from stapes.engine.handle import Handle

__all__ = ["Engine", "Handle", "Statistics"]
