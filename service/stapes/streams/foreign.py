"""Streams in a language that the model does not know. Their finals have audio and no words, which
a second pass supplies."""

from dataclasses import replace

import msgspec

from stapes.audio.pauses import quietest_moment
from stapes.events import Event, Final, Reason
from stapes.streams.snapshot import Snapshot
from stapes.streams.utterances import Utterances

_SHORTEST_PIECE, _LONGEST_PIECE, _SHORTEST_REST = 6.0, 16.0, 2.0
_PAUSE_SECONDS = 0.4


class SavedPieces(msgspec.Struct):
    in_pieces: bool = False


class ForeignUtterances(Utterances):
    """Live, the model still tells speech from pauses, though it gets the words wrong."""

    def _finished(self, final: Final) -> list[Final]:
        finals = super()._finished(final)
        return [replace(each, text="", words=(), alternatives=()) for each in finals]


class Pieces(Utterances):
    """All of a recording, cut at its quietest moments. The model decides nothing."""

    def after_frames(self, events: list[Event], processed: float, *, show: bool = True) -> None:
        source = self._input
        while processed - source.keep_from / source.rate >= _LONGEST_PIECE + _SHORTEST_REST:
            first = source.keep_from
            clip = source.cut_clip(first / source.rate + _LONGEST_PIECE)
            source.keep_from = first
            later = clip.samples[round(_SHORTEST_PIECE * clip.sample_rate) :]
            pause = _SHORTEST_PIECE + quietest_moment(later, clip.sample_rate, _PAUSE_SECONDS)
            self._cut("length", events, clip.start + pause, processed)

    def close(self, reason: Reason, events: list[Event], processed: float) -> None:
        self._cut(reason, events, processed, processed)

    def follow_flush(self, drained: Utterances) -> None:
        self._input.keep_from = drained._input.keep_from

    def save(self, snapshot: Snapshot) -> None:
        super().save(snapshot)
        snapshot.write(SavedPieces(in_pieces=True))

    def _cut(self, reason: Reason, events: list[Event], time: float, processed: float) -> None:
        self.search.finalize()  # keeps its history short
        clip, channel = self._input.cut_clip(time), self._options.channel or 0
        if len(clip.samples):
            span = round(clip.start, 3), round(time, 3)
            events.append(Final("", *span, processed, (), reason, channel=channel, audio=clip))
