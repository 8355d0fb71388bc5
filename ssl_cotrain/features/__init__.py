"""Frozen networks that encode images, and the cache of their features."""
