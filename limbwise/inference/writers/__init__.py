"""One writer per output format, and their registry."""
