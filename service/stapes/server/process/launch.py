"""From settings to a running server."""

import ipaddress
import logging
import socket
from typing import Any

from stapes.errors import OptionError
from stapes.server.http.gate import read_keys
from stapes.server.process.open_files import allow_many_files
from stapes.server.process.supervisor import Supervisor
from stapes.server.process.worker import run_worker
from stapes.sessions import logs
from stapes.sessions.metrics import Metrics
from stapes.sessions.models import worker_count
from stapes.sessions.service import Shared
from stapes.sessions.settings import Settings


def serve(settings: Settings) -> None:
    """Returns after a SIGTERM or SIGINT, once the streams are drained."""
    logs.configure(settings.log_level, settings.log_format)
    allow_many_files()
    has_keys, workers = bool(read_keys(settings)), worker_count(settings)
    with _listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        if not has_keys and not ipaddress.ip_address(host).is_loopback:
            logs.log("open_to_all", logging.WARNING, hint="--api-key limits who may use it")
        scheme = "https" if settings.tls_cert else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"

        def announce(details: dict[str, Any]) -> None:
            logs.log("ready", url=url, workers=workers, **details)

        shared = Shared(Metrics(workers))
        if workers == 1:
            run_worker(settings, shared, listener, announce)
        else:
            Supervisor(settings, shared, listener, workers).run(announce)
    logs.log("stopped")


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (settings.host, settings.port),
            family=family,
            backlog=2048,
            dualstack_ipv6=settings.host == "::",
        )
    except (OSError, ValueError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise OptionError(
            f"cannot listen on {settings.host} port {settings.port}: {cause}; "
            "change --host or --port"
        ) from error
    # Accepted sockets inherit both.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Frees a socket whose peer takes nothing, which closing it politely never would.
        milliseconds = int(min(max(settings.idle_seconds, 5), 86_400) * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener
