"""One detector for each shape of value. Each reads plain text (see `view`) in time linear in its length."""
