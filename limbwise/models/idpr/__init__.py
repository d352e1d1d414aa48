"""A tree model with image-dependent pairwise relations (Chen and Yuille, 2014)."""
