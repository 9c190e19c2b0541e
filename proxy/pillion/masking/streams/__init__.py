"""Masks text as it flows. Each class is fed pieces, cut anywhere, and gives back all that is safe to pass on."""
