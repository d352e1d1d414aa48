"""Inference on video: chunks of frames, resumption, identities and temporal filters."""
