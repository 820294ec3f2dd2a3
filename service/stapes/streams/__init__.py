"""Audio in, events out: one stream, and the engine that steps many as batches."""
