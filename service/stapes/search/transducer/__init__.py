"""Search for transducers."""

from stapes.search.transducer.joiner import JOINER_FILE, PREDICTOR_FILE
from stapes.search.transducer.search import TransducerSearch

__all__ = ["JOINER_FILE", "PREDICTOR_FILE", "TransducerSearch"]
