"""Sharing rules: which view's pseudo-labels each view trains on.

A rule maps `[num_views, num_examples]` labels and weights to two arrays of the same shape.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

Sharing = Callable[[Array, Array], tuple[Array, Array]]


def keep_own_labels(labels: Array, weights: Array) -> tuple[Array, Array]:
    """Self-training: each view learns from itself."""
    return labels, weights


def exchange_labels(labels: Array, weights: Array) -> tuple[Array, Array]:
    """Classical co-training: each view learns what the previous view accepted."""
    return jnp.roll(labels, 1, axis=0), jnp.roll(weights, 1, axis=0)


def require_agreement(labels: Array, weights: Array) -> tuple[Array, Array]:
    """All views must accept the same label (Díaz et al., Algorithm 1)."""
    weight = weights.min(0) * (labels == labels[0]).all(0)
    return labels, jnp.broadcast_to(weight, weights.shape)


SHARING_RULES: dict[str, Sharing] = {
    "own": keep_own_labels,
    "others": exchange_labels,
    "agreed": require_agreement,
}
