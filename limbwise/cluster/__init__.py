"""The Ray runtime, actor pools and data-parallel training. The only importer of Ray."""
