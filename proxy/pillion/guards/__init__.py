"""One file a guard. `pillion.pipeline` puts them in order."""
