"""The second pass's public classes."""

from stapes.enrich.refine import Refiner, SecondPass

__all__ = ["Refiner", "SecondPass"]
