"""How a model becomes a bundle."""

from stapes_export.exporter import export_stack
from stapes_export.graph.stored import read_stack
from stapes_export.importers.pytorch import export_module
from stapes_export.sources import import_model

__all__ = ["export_module", "export_stack", "import_model", "read_stack"]
