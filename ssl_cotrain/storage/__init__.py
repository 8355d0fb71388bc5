"""Atomic files, the cache, checkpoints and the stored formats."""
