"""The real whisper-base, which is downloaded once."""

from stapes.enrich.refine.models import prepare
from stapes.errors import ModelError
from support.tools import require

WHISPER = "openai/whisper-base"


def whisper_folder():
    """Its converted folder."""
    try:
        return prepare(WHISPER)
    except ModelError as error:
        if "fetching it failed" not in str(error):
            raise
        return require(None, f"the Hugging Face hub: {error}")
