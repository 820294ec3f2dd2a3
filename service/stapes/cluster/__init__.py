"""More than one machine, on Ray. Needs the `ray` extra."""
