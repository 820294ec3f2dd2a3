"""From samples to the frames that a model takes."""

from stapes.features.config import FeatureConfig
from stapes.features.extractor import compute_features

__all__ = ["FeatureConfig", "compute_features"]
