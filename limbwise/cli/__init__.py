"""The `limbwise` command: thin wrappers over the public Python API."""
