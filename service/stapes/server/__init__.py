"""The server: `http` is the ASGI application, and `process` runs it."""
