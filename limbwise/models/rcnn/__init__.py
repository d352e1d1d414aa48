"""One network that detects people, their keypoints and their actions (Gkioxari et al., 2014)."""
