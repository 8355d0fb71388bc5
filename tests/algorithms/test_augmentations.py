import jax
import numpy as np
import pytest

from ssl_cotrain.algorithms import augmentations


@pytest.mark.parametrize("shape", [(9, 9, 3), (1, 32, 1), (6, 10, 5)])
@pytest.mark.parametrize(
    "augmentation",
    [
        augmentations.RandAugment(flip=True),
        augmentations.RandAugment(interpolation="nearest"),
        augmentations.Distort(0.1, 15, 0.1, 0.2, 0.3, 0.25, True),
    ],
)
def test_augmentations_change_an_image_and_stay_in_range(augmentation, shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    augmented = jax.jit(jax.vmap(augmentation, (0, None)))(
        jax.random.split(jax.random.key(0), 64), image
    )
    assert augmented.shape == (64, *shape)
    assert -1e-5 <= augmented.min() <= augmented.max() <= 1 + 1e-5
    assert len(np.unique(np.asarray(augmented), axis=0)) > 60


def test_scale_limits_applies_geometry_to_the_geometric_limits_only():
    actual = augmentations.Distort(1, 2, 3, 4, 5, 6).scale_limits(2, geometry=0.25)
    assert actual == augmentations.Distort(0.5, 1, 1.5, 2, 10, 12)


@pytest.mark.parametrize("shape", [(9, 9, 3), (6, 10, 1)])
def test_nearest_interpolation_moves_pixels_like_bilinear_without_mixing_them(shape):
    image = np.float32(np.indices(shape).sum(0) / 32)
    nearest, bilinear = (
        augmentations.Distort(0.2, 30, interpolation=name)(jax.random.key(0), image)
        for name in ("nearest", "bilinear")
    )
    assert np.isin(nearest, image).all()
    assert not np.isin(bilinear, image).all()
    np.testing.assert_allclose(nearest, bilinear, atol=1 / 32)
