"""Chooses where and how a bundle's network runs."""

from typing import Any

from stapes.bundle import Bundle
from stapes.errors import DeviceError, OptionError
from stapes.runtime.host import HostEncoder
from stapes.runtime.interface import Encoder
from stapes.runtime.session import open_cpu_session

DEVICES = ("cpu", "cuda", "auto")
PRECISIONS = ("int8", "float32", "float16")
KERNELS = ("auto", "fused", "fallback")


def load_encoder(
    bundle: Bundle, device: str, threads: int, precision: str | None, kernel: str
) -> Encoder[Any]:
    for name, value, choices in (
        ("device", device, DEVICES),
        ("precision", precision or "int8", PRECISIONS),
        ("kernel", kernel, KERNELS),
    ):
        if value not in choices:
            raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if device == "cuda":
        raise DeviceError("CUDA is not available")
    session, name = open_cpu_session(bundle, threads, precision, kernel)
    return HostEncoder(session, bundle.manifest, "cpu", name)
