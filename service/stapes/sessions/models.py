"""The models that a server has loaded, each with its own engine."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stapes.engine import Engine
from stapes.errors import OptionError
from stapes.recognizer import Recognizer
from stapes.runtime.cpus import available_cpus
from stapes.sessions.refusals import UnknownModel
from stapes.sessions.settings import Settings

_WARM_UP_SECONDS = 1.0
_THREADS = 4  # beyond this they wait for Python's lock, and more workers are the cure


class Model:
    def __init__(
        self, name: str, recognizer: Recognizer, on_batch: Callable[[int, float, float], None]
    ) -> None:
        self.name, self.recognizer = name, recognizer
        self.fingerprint = recognizer.bundle.fingerprint
        self.loaded_at = int(time.time())
        manifest, chunk = recognizer.bundle.manifest, recognizer.chunk_seconds
        self.feature_bytes_per_second = 4 * manifest.feature_size * manifest.chunk_frames / chunk
        # A fused step runs on one thread, so more threads mean more batches at once.
        workers = recognizer.threads if recognizer.kernel.startswith("fused") else 1
        self.engine = Engine(
            recognizer, workers, on_batch=lambda size, waited: on_batch(size, size * chunk, waited)
        )

    def warm_up(self) -> float:
        """Runs one stream, and gives the seconds of audio that it took per second of CPU."""
        if not self.recognizer.can_stream:
            return 1.0
        try:
            stream = self.recognizer.stream(encoding="pcm_f32le")
        except OptionError:  # it takes features, not audio
            return 1.0
        hiss = np.sin(np.arange(16000 * _WARM_UP_SECONDS, dtype=np.float32) ** 2) / 100
        stream.accept(hiss)
        began = time.process_time()
        stream.accept(hiss)
        return _WARM_UP_SECONDS / max(time.process_time() - began, 0.01)

    def describe(self) -> dict[str, Any]:
        """With the fields that OpenAI's clients expect of a model."""
        listing = {"id": self.name, "object": "model", "created": self.loaded_at}
        return {**self.recognizer.describe(), **listing, "owned_by": "stapes", "name": self.name}


def worker_count(settings: Settings) -> int:
    return settings.workers or available_cpus()


def threads_per_worker(settings: Settings) -> int:
    return settings.threads or min(max(available_cpus() // worker_count(settings), 1), _THREADS)


def load_models(
    settings: Settings, on_batch: Callable[[int, float, float], None]
) -> dict[str, Model]:
    """By name; the first is the default."""
    recognizers: dict[str, Recognizer] = {}
    for entry in settings.models or ("embedded",):
        named = None if Path(entry).exists() else re.fullmatch(r"([\w.-]+)=(.+)", entry)
        source = named[2] if named else entry
        recognizer = Recognizer(
            None if source == "embedded" else source,
            device=settings.device,
            threads=threads_per_worker(settings),
            precision=settings.precision,
            kernel=settings.kernel,
        )
        name = named[1] if named else recognizer.name
        if name in recognizers:
            raise OptionError(f"two models are named {name}; give one as --model OTHER={source}")
        recognizers[name] = recognizer
    return {name: Model(name, recognizer, on_batch) for name, recognizer in recognizers.items()}


def choose_model(models: dict[str, Model], name: str | None, *, or_default: bool) -> Model:
    if name in models:
        return models[name]
    if not name or or_default:
        return next(iter(models.values()))
    raise UnknownModel(f"there is no model {name[:80]!r} here; choose from {', '.join(models)}")
