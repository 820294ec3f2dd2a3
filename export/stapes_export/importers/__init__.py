"""One module for each kind of source. `stapes_export.sources` lists them."""
