"""The training loop, its data loading and its checkpoints."""
