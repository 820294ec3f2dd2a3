"""Everything that an operator can set. Each field is a flag and a STAPES_ variable."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from stapes.errors import OptionError

MEBIBYTE = 1 << 20


def _flag(default: Any, metavar: str, help: str, *, flag: str = "", least: float = 0) -> Any:
    return field(
        default=default, metadata={"metavar": metavar, "help": help, "flag": flag, "least": least}
    )


@dataclass(frozen=True, kw_only=True, repr=False)  # no repr, as it holds keys
class Settings:
    models: tuple[str, ...] = _flag(
        (),
        "[NAME=]MODEL",
        "a bundle folder or hf:owner/name, or `embedded`; repeat it to serve several, "
        "of which the first is the default",
        flag="model",
    )
    # These take their flags from `cli.model_options` and `cli.refine_options`.
    device: str = "cpu"
    threads: int | None = None
    precision: str | None = None
    kernel: str = "auto"
    refine: str | None = None
    refine_threads: int | None = None
    refine_queue: int = 8
    refine_language: str = "en"

    host: str = _flag("127.0.0.1", "ADDRESS", "where to listen; 0.0.0.0 is everywhere")
    port: int = _flag(8000, "N", "the port; 0 takes a free one")
    wyoming_port: int | None = _flag(None, "N", "also speak Wyoming, which has no keys, here")
    workers: int = _flag(1, "N", "processes that share the streams; 0 is one for each core")
    tls_cert: str | None = _flag(None, "FILE", "a PEM certificate chain, for https and wss")
    tls_key: str | None = _flag(None, "FILE", "its private key, if that is a file of its own")

    api_keys: tuple[str, ...] = _flag(
        (), "KEY", "a key that clients must send; repeat it for several", flag="api-key"
    )
    api_key_file: str | None = _flag(None, "FILE", "more keys, one a line")
    allowed_origins: tuple[str, ...] = _flag(
        (), "ORIGIN", "another site whose pages may call this server, or *", flag="allow-origin"
    )
    secret: str | None = _flag(
        None, "TEXT", "signs snapshots; servers that share it resume each other's streams"
    )
    snapshot_seconds: float = _flag(10.0, "S", "audio between a stream's snapshots", least=0.1)
    drain_seconds: float = _flag(5.0, "S", "how long work may go on after SIGTERM")

    max_streams: int = _flag(4096, "N", "streams and uploads open at once", least=1)
    max_lag_ms: float = _flag(
        50.0, "MS", "turn newcomers away while streams wait longer than this; 0 never does"
    )
    max_message_mb: float = _flag(32.0, "MB", "the largest websocket message", least=0.01)
    max_upload_mb: float = _flag(2048.0, "MB", "the largest upload", least=0.01)
    max_upload_seconds: float = _flag(43_200.0, "S", "the longest audio in an upload", least=1)
    max_backlog_seconds: float = _flag(
        10.0, "S", "audio that a stream may have waiting before its sender is slowed", least=1
    )
    max_hotwords: int = _flag(1000, "N", "hotwords and phrases of one stream")
    idle_seconds: float = _flag(
        300.0, "S", "drop a client that sends nothing, or reads nothing, for this long", least=0.1
    )

    log_level: str = _flag("info", "LEVEL", "debug, info, warning or error")
    log_format: str = _flag("auto", "FORMAT", "text, json, or auto: text on a terminal")
    log_transcripts: bool = _flag(False, "", "also log the text of each final")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, least = getattr(self, setting.name), setting.metadata.get("least", 0)
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise OptionError(f"{_named(setting.name)} must be {least} or more, not {value}")
        for name in ("port", "wyoming_port"):
            if (getattr(self, name) or 0) > 65535:
                raise OptionError(f"{_named(name)} must be 65535 or less")
        self._check_choice("log_level", "debug", "info", "warning", "error")
        self._check_choice("log_format", "auto", "text", "json")
        if self.tls_key and not self.tls_cert:
            raise OptionError("--tls-key needs --tls-cert")
        if not all(key.strip() for key in self.api_keys):
            raise OptionError("--api-key is empty; give a key, or leave the flag out")
        if self.secret == "":
            raise OptionError("--secret is empty; `openssl rand -hex 32` makes a good one")

    def _check_choice(self, name: str, *choices: str) -> None:
        if (value := getattr(self, name)) not in choices:
            raise OptionError(f"{_named(name)} must be one of {', '.join(choices)}, not {value!r}")


def _named(name: str) -> str:
    return "--" + name.replace("_", "-")
