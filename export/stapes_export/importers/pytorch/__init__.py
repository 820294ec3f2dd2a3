"""A PyTorch module as the source. PyTorch is imported only when one is given."""

import os
from typing import TYPE_CHECKING, Any

from stapes.bundle import Bundle
from stapes_export.exporter import Features, export_stack, feature_config

if TYPE_CHECKING:
    import torch


def export_module(
    module: "torch.nn.Module",
    folder: str | os.PathLike[str],
    *,
    features: Features,
    input_axes: str = "BTF",
    weights: str = "float32",
    **settings: Any,
) -> Bundle:
    """Exports what the module computes in evaluation mode, on one tensor of frames.

    `input_axes` orders that tensor's batch, frames and features. The other settings are those of
    `export_stack`.
    """
    from stapes_export.importers.pytorch.tracer import module_layers

    layers = module_layers(module, feature_config(features).bins, input_axes)
    return export_stack(layers, folder, features=features, weights=weights, **settings)
