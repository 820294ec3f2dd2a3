"""Search for transducers whose predictor sees only the last few tokens, as icefall's do."""

from stapes.search.transducer.joiner import JOINER_FILE
from stapes.search.transducer.search import TransducerSearch

__all__ = ["JOINER_FILE", "TransducerSearch"]
