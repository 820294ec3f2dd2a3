"""The real whisper-tiny, which is downloaded once."""

from stapes.enrich.refine.models import prepare
from stapes.errors import ModelError
from support.tools import require

TINY = "openai/whisper-tiny"


def tiny_whisper():
    """Its converted folder."""
    try:
        return prepare(TINY)
    except ModelError as error:
        if "fetching it failed" not in str(error):
            raise
        return require(None, f"the Hugging Face hub: {error}")
