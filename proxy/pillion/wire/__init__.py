"""Wire formats, read strictly: URLs, headers, bodies. No I/O and no policy."""
