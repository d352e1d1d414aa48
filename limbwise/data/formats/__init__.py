"""One reader per label format, and their registry."""
