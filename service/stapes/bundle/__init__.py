"""The bundle: a folder with a manifest, one ONNX step, tokens and the search's files."""

from stapes.bundle.folder import Bundle, write_bundle
from stapes.bundle.manifest import Manifest, State

__all__ = ["Bundle", "Manifest", "State", "write_bundle"]
