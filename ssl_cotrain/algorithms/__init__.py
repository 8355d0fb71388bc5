"""Pure functions on arrays: losses, criteria, augmentations and label propagation."""
