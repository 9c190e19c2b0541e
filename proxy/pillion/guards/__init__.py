"""Guards decide on a call from the call and the rules alone, with no state and no I/O. `pipeline.GUARDS` lists them."""
