"""The chain of stages that a stream's finals pass through. `stapes.enrich` has the stages."""

from typing import Any, Protocol

from stapes.events import Final
from stapes.streams.snapshot import Snapshot


class Stage(Protocol):
    state: Any
    """A msgspec struct with all that the stage remembers. Its fields are a snapshot's keys, so
    they need defaults, and names that no other part of a stream uses."""

    def rewrite(self, final: Final) -> Final: ...


class Chain:
    def __init__(self, *stages: Stage) -> None:
        self._stages = stages

    def rewrite(self, final: Final) -> Final:
        for stage in self._stages:
            final = stage.rewrite(final)
        return final

    def save(self, snapshot: Snapshot) -> None:
        for stage in self._stages:
            snapshot.write(stage.state)

    def load(self, snapshot: Snapshot) -> None:
        for stage in self._stages:
            stage.state = snapshot.read(type(stage.state))
