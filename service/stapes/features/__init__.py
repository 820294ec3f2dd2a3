"""From samples to the frames that a model takes."""

from stapes.features.config import FeatureConfig

__all__ = ["FeatureConfig"]
