"""The server: admission, sessions, access, metrics and processes. `protocols` holds the wires."""
