"""Plots, HTML pages and TensorBoard events."""
