"""Who spoke: voice prints, their grouping into speakers, and finals cut into turns."""

from stapes.enrich.speakers.live import Speakers
from stapes.enrich.speakers.recording import settle_speakers

__all__ = ["Speakers", "settle_speakers"]
