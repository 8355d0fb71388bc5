"""Reads images and labels from directories, arrays and tables."""
