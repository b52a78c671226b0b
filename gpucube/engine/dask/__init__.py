"""The engine's verbs on a Dask array. Each block is a small cube, for the same steps."""
