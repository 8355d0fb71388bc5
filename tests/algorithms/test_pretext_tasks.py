import jax
import numpy as np
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

from ssl_cotrain.algorithms import pretext_tasks


def test_pretext_tasks_are_the_rotations_and_the_filters():
    levels = np.random.default_rng(0).integers(0, 256, (9, 9, 1))
    image = np.float32(levels / 255)
    rotated, filtered = (
        jax.jit(jax.vmap(task, (0, None)))(np.arange(4), image)
        for task in (pretext_tasks.rotate_image, pretext_tasks.filter_image)
    )
    assert_array_equal(rotated, [np.rot90(image, turns) for turns in range(4)])
    assert_allclose(
        filtered[1], scipy.ndimage.uniform_filter(image, (3, 3, 1), mode="mirror"), atol=0.003
    )
    assert_allclose(
        255 * filtered[3], scipy.ndimage.median_filter(levels, (5, 5, 1), mode="nearest"), atol=1e-3
    )


def test_padding_centers_an_image_in_a_square():
    padded = pretext_tasks.pad_to_square(np.arange(6.0).reshape(1, 3, 2, 1))
    assert_array_equal(padded[0, ..., 0], [[0, 1, 1], [2, 3, 3], [4, 5, 5]])
