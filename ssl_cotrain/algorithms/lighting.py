"""Measures whether an image's brightness and contrast are informative about its class."""

import numpy as np

_MIN_VARIANCE = 1e-9


def compute_lighting_dependence(images: np.ndarray, labels: np.ndarray) -> float:
    """Returns the fraction of the variance in brightness or contrast that the class explains.

    This is the adjusted R² of a one-way analysis of variance, so it is about 0 for independent
    lighting however few labels a class has.

    Args:
        images: `[num_images, height, width, channels]` uint8.
        labels: `[num_images]` class indices.

    Returns:
        The larger of the two fractions, or 1 if no class has two labels to compare.
    """
    classes, inverse = np.unique(labels, return_inverse=True)
    if len(classes) == len(labels):
        return 1.0
    pixels = images.reshape(len(images), -1).astype(np.float32)
    fractions = []
    for statistic in np.log1p([pixels.mean(1), pixels.std(1)]):
        class_means = np.bincount(inverse, statistic) / np.bincount(inverse)
        residual = np.square(statistic - class_means[inverse]).sum() / (len(labels) - len(classes))
        total = statistic.var(ddof=1)
        fractions.append(1 - residual / total if total > _MIN_VARIANCE else 0.0)
    return float(max(fractions))
