"""A streaming speech server."""
