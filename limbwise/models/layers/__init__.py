"""Layers that both methods use."""
