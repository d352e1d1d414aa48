"""Data set formats, validation, splits, augmentation and generated scenes."""
