"""The types that all layers share: a call, its operation, its verdict and its result. Nothing here does I/O."""
