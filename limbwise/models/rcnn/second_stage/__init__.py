"""A second network, which locates keypoints in a full-resolution crop of each instance."""
