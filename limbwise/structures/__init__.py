"""Skeletons, samples, boxes and transforms, on NumPy alone."""
