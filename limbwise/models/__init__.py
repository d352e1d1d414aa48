"""Networks, graphical models and the saved-model format. Pure computation."""
