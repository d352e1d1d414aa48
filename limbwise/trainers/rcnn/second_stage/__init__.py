"""Training and calibrating the second stage."""
