"""The library's front door: finds, converts and loads models."""

from stapes.recognizer.recognizer import Recognizer

__all__ = ["Recognizer"]
