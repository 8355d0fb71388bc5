import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from ssl_cotrain.models import convolution


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(actual_function, reference_function, *arguments):
    def compute_value_and_grad(function):
        return jax.jit(jax.value_and_grad(lambda inputs: jnp.sin(function(*inputs)).sum()))(
            arguments
        )

    jax.tree.map(
        functools.partial(assert_allclose, atol=2e-3),
        compute_value_and_grad(actual_function),
        compute_value_and_grad(reference_function),
    )


@pytest.mark.parametrize(
    ("channels", "size", "height"), [(1, 5, 7), (6, 3, 7), (6, 5, 1), (6, 1, 4)]
)
def test_convolution_matches_xla(channels, size, height):
    reference_function = functools.partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    assert_same_with_gradients(
        convolution.conv2d,
        reference_function,
        sample_normal(2, height, 6, channels),
        sample_normal(size, size, channels, 3),
    )


def test_pooling_matches_flax():
    assert_same_with_gradients(
        convolution.max_pool,
        lambda x: nn.max_pool(x, (2, 2), (2, 2), "SAME"),
        sample_normal(2, 5, 6, 3),
    )
