import jax.numpy as jnp
from numpy.testing import assert_array_equal

from ssl_cotrain.algorithms import sharing


def test_sharing():
    labels, weights = jnp.array([[0, 1, 2], [0, 2, 2]]), jnp.array([[1.0, 1, 1], [1, 1, 0]])
    assert_array_equal(sharing.require_agreement(labels, weights)[1], [[1, 0, 0]] * 2)
    assert_array_equal(sharing.exchange_labels(labels, weights), (labels[::-1], weights[::-1]))
