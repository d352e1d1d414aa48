"""The stages that train a multi-task R-CNN."""
