"""Finds, as a model loads and not in its first stream, where it does not fit its manifest."""

from typing import Any

import numpy as np

from stapes.bundle import Manifest
from stapes.errors import ModelError, StapesError
from stapes.features import FeatureConfig
from stapes.runtime.interface import Encoder
from stapes.runtime.session import one_line


def checked_features(manifest: Manifest) -> FeatureConfig:
    config = FeatureConfig.from_json(dict(manifest.features))
    if config.bins != manifest.feature_size:
        raise ModelError(
            f"{manifest.name} takes frames of {manifest.feature_size} values, but its "
            f"features have {config.bins} bins"
        )
    if manifest.offline_reason is None and config.normalization == "utterance":
        raise ModelError(
            f"{manifest.name} streams, so it cannot normalise over the whole utterance; "
            "use running_scalar or fixed"
        )
    if manifest.overlap_frames and config.normalization.startswith("running"):
        raise ModelError(
            f"{manifest.name} reads frames twice, so it cannot keep running statistics; "
            "use the normalization fixed or none"
        )
    return config


def try_a_step(encoder: Encoder[Any], manifest: Manifest) -> None:
    try:
        if manifest.offline_reason is None:
            encoder.new_batch().run([encoder.new_slot()])
        else:
            frames = manifest.offline_frames(manifest.chunk_frames)
            silence = np.zeros((1, frames, manifest.feature_size), np.float32)
            shape = encoder.run_whole(silence, manifest.chunk_frames).shape
            if shape != (1, frames // manifest.stride, manifest.output_size):
                raise ValueError(f"{frames} frames give an output of shape {list(shape)}")
    except StapesError:
        raise
    except Exception as error:
        raise ModelError(
            f"the graph of {manifest.name} does not run as its manifest says: {one_line(error)}"
        ) from error
