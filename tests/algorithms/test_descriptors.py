import numpy as np
import pytest
from sklearn.datasets import load_digits

from ssl_cotrain.algorithms import descriptors


def test_flip_invariance_requires_both_orientations_in_each_class():
    pixels, labels = load_digits(return_X_y=True)
    images = np.uint8(pixels[:400].reshape(-1, 8, 8, 1) * 15)
    assert not descriptors.is_flip_invariant(images, labels[:400])
    is_flipped = np.random.default_rng(0).random((400, 1, 1, 1)) < 0.5
    assert descriptors.is_flip_invariant(
        np.where(is_flipped, images[:, :, ::-1], images), labels[:400]
    )


@pytest.mark.parametrize("shape", [(9, 14, 3), (28, 28, 1), (1, 1, 1)])
def test_gradient_histograms_equal_their_definition(shape):
    images = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    gray = np.pad(images.mean(-1) / 255, [(0, 0), (1, 1), (1, 1)], "edge")
    dy, dx = gray[:, 2:, 1:-1] - gray[:, :-2, 1:-1], gray[:, 1:-1, 2:] - gray[:, 1:-1, :-2]
    cosines = np.cos(np.arctan2(dy, dx)[..., None] - np.arange(12) * np.pi / 6)
    votes = np.hypot(dx, dy)[..., None] * np.maximum(cosines, 0) ** 6
    cell_counts = {9: (6, 8), 28: (7, 7), 1: (1, 1)}[shape[0]]
    windows = map(descriptors._make_cell_windows, shape[:2], cell_counts)
    expected = np.sqrt(np.einsum("nyxo,ry,cx->nrco", votes, *windows)).reshape(3, -1)
    np.testing.assert_allclose(descriptors.compute_gradient_histograms(images), expected, atol=1e-4)
