"""The ASGI application: keys, limits, status routes and the page."""
