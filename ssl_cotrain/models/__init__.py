"""Flax networks. A backbone maps `(images, train)` to features; a view adds the head."""
