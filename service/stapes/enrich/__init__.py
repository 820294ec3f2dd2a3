"""Stages that rewrite a final, and the order in which they run."""

from stapes.enrich.formatting import Formatting, format_recording
from stapes.enrich.speakers import Speakers, settle_speakers
from stapes.streams.options import StreamOptions
from stapes.streams.stages import Chain
from stapes.text.fillers import without_fillers

__all__ = ["Formatting", "chain_for", "format_recording", "settle_speakers"]


def chain_for(options: StreamOptions, *, english: bool = True) -> Chain:
    """The stages that run within a stream. The second pass takes seconds, so it follows them."""
    stages = [Formatting(english=english)] if options.format else []
    sieve = without_fillers if english and not options.fillers else None
    return Chain(*stages, sieve=sieve, splitter=Speakers(options) if options.speakers else None)
