"""The processes of `stapes serve`: a supervisor, workers, and the adapter for uvicorn."""
