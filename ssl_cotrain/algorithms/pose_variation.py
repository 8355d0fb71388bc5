"""Measures whether images vary in pose, or are registered like the photos of a catalog."""

import numpy as np
import scipy.ndimage

from ssl_cotrain.algorithms.descriptors import compute_gradient_histograms, l2_normalize

_DEGREES = 15
_NUM_NEIGHBORS = 5  # More than one, so that a few near copies do not decide.
_IMAGES_PER_QUERY = 6
_MIN_IMAGES = 30
_MIN_DISTANCE = 1e-6


def compute_rotation_sensitivity(images: np.ndarray) -> float:
    """Returns the relative increase in an image's distance from the others when it is rotated.

    It is near 0 where the rotated images resemble other images of the data.

    Args:
        images: `[num_images, height, width, channels]` uint8, in random order.

    Returns:
        The increase in the median distance to the fifth neighbor; 0 for too few images.
    """
    if len(images) < _MIN_IMAGES:
        return 0.0
    queries, others = np.split(images, [len(images) // _IMAGES_PER_QUERY])
    references = l2_normalize(compute_gradient_histograms(others))

    def measure_distance(batch: np.ndarray) -> float:
        cosines = l2_normalize(compute_gradient_histograms(batch)) @ references.T
        return max(float(1 - np.median(np.sort(cosines)[:, -_NUM_NEIGHBORS])), _MIN_DISTANCE)

    rotated = [
        scipy.ndimage.rotate(half, degrees, (1, 2), reshape=False, order=1, mode="nearest")
        for half, degrees in zip(np.array_split(queries, 2), (_DEGREES, -_DEGREES), strict=True)
    ]
    return measure_distance(np.concatenate(rotated)) / measure_distance(queries) - 1
