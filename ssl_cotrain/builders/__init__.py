"""Builds methods and models from a config."""
