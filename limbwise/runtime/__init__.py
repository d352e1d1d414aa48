"""Executors, devices, the stage cache, storage, atomic writes and progress."""
