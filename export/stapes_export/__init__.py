"""How a model becomes a bundle."""

from stapes_export.exporter import export_stack
from stapes_export.graph.stored import read_stack

__all__ = ["export_stack", "read_stack"]
