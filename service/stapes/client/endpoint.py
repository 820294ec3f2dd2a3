"""Where a server is, and the one plain HTTP request that clients make of it."""

import http.client
import os
import ssl
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias
from urllib.parse import urlencode, urlsplit

import msgspec

from stapes import wire as messages
from stapes.errors import OptionError, StapesError

Recording: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes]

DEFAULT_URL = "http://127.0.0.1:8000"
_SINGULAR = {"hotwords": "hotword", "phrases": "phrase"}


class ServerError(StapesError):
    """A server's refusal, with its `code`, or the code `unreachable`."""

    def __init__(self, message: str, code: str = "unreachable") -> None:
        super().__init__(message)
        self.code = code


class Endpoint:
    def __init__(self, url: str, api_key: str | None, tls: ssl.SSLContext | None = None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError as error:
            raise OptionError(f"{url!r} is not a server's address: {error}") from error
        if parts.scheme not in ("http", "https", "ws", "wss") or not self._host:
            raise OptionError(f"{url!r} is not a server's address, such as {DEFAULT_URL}")
        if api_key and not api_key.isprintable():
            raise OptionError("the API key holds a line break or another control character")
        is_secure = parts.scheme in ("https", "wss")
        self.tls = (tls or ssl.create_default_context()) if is_secure else None
        self.name = parts.netloc.rpartition("@")[2]
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._root = parts.path.rstrip("/").removesuffix("/v1/stream").removesuffix("/v1")

    def stream_url(self, options: Mapping[str, Any]) -> str:
        scheme = "wss" if self.tls else "ws"
        return f"{scheme}://{self.name}{self._root}/v1/stream?{_query(options)}"

    def transcribe(self, audio: Recording, options: Mapping[str, Any]) -> messages.Transcription:
        with ExitStack() as cleanup:
            if isinstance(audio, str | os.PathLike):
                audio = cleanup.enter_context(Path(audio).open("rb"))
            connection = cleanup.enter_context(closing(self._connection()))
            path = f"{self._root}/v1/transcribe?{_query(options)}"
            try:
                with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may be waiting
                    connection.request("POST", path, audio, self.headers)
                response = connection.getresponse()
                body = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise self.unreachable(error) from error
        try:
            if response.status == 200:
                return msgspec.json.decode(body, type=messages.Transcription)
        except msgspec.DecodeError as error:
            raise ServerError(f"{self.name} gave no transcript: {error}", "error") from error
        raise self.refusal(response.status, body)

    def unreachable(self, cause: Exception) -> ServerError:
        reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        return ServerError(f"no connection to a stapes server at {self.name}: {reason}")

    def refusal(self, status: int, body: bytes | bytearray) -> ServerError:
        try:
            error = msgspec.json.decode(body, type=messages.Error)
        except msgspec.DecodeError:
            code = "unreachable" if status >= 500 else "error"  # a proxy's own page
            return ServerError(f"{self.name} answered with HTTP status {status}", code)
        return ServerError(error.message, error.code)

    def _connection(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(
                self._host, self._port, context=self.tls, blocksize=1 << 16
            )
        return http.client.HTTPConnection(self._host, self._port, blocksize=1 << 16)


def _query(options: Mapping[str, Any]) -> str:
    given = {
        _SINGULAR.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in options.items()
        if value is not None
    }
    return urlencode(given, doseq=True)
