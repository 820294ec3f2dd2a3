"""Imports icefall's LSTM transducers, from a checkpoint or from a folder for sherpa-onnx."""

from pathlib import Path

from stapes.bundle import Bundle
from stapes.errors import ModelError
from stapes.features.config import FeatureConfig
from stapes.search.transducer import JOINER_FILE
from stapes_export.icefall import checkpoint, lifting
from stapes_export.request import Request, read_tokens

# The model emits a token some time after it is spoken, so icefall's own decoding adds this much.
TAIL_SECONDS = 0.35


def accepts(request: Request) -> bool:
    if request.source.is_dir():
        return any(request.source.glob("*encoder*.onnx"))
    return checkpoint.model_prefix(request.weights) is not None


def convert(request: Request) -> Bundle:
    source = request.source
    if source.is_dir():
        transducer = lifting.lift(source)
    else:
        transducer = checkpoint.read_transducer(request.weights, source)
    tokens = [] if request.description.has("tokens") else read_tokens(_tokens_file(source))
    features = FeatureConfig(
        bins=transducer.bins,
        edges="mirror",
        sample_scale=1.0,
        high_hz=-400,
        tail_seconds=TAIL_SECONDS,
    )
    return request.export(
        transducer.encoder,
        features=features,
        tokens=tokens,
        search={"kind": "transducer", "blank": 0, "beam": 1},
        extra_files={JOINER_FILE: transducer.joiner_model()},
    )


def _tokens_file(source: Path) -> Path:
    """Beside the model, or where icefall's published folders keep it."""
    folder = source if source.is_dir() else source.parent
    found = list(folder.glob("tokens.txt")) or list(folder.parent.glob("data/lang_*/tokens.txt"))
    if len(found) != 1:
        raise ModelError(
            f"there is no tokens.txt in {folder}; put it there, or give it to "
            "`stapes export` with --tokens"
        )
    return found[0]
