"""Imports the streaming models that are published for sherpa-onnx.

Each family is a module that reads an encoder's metadata into a `Family`. Nothing that runs the
bundle knows which it was.
"""

from stapes.bundle import Bundle
from stapes_export.request import Request
from stapes_export.sherpa import files

CONVERSION = 1  # raise it when the same files should give another bundle than the cached one


def accepts(request: Request) -> bool:
    return not request.description.has("states") and files.is_model(request.source)


def convert(request: Request) -> Bundle:
    from stapes_export.sherpa import conversion  # here, as it imports modules that import `files`

    return conversion.convert(request)
