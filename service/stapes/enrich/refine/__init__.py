"""The second pass: Whisper rewrites each utterance that the streaming model has found."""

from stapes.enrich.refine.refiner import Refiner, SecondPass

__all__ = ["Refiner", "SecondPass"]
