"""A run from config to workdir, and the trained model."""
