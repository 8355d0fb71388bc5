"""Linear discriminant analysis on soft labels, with leave-one-out log-likelihoods."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_SHRINKAGE = 0.8  # The multiple of the mean within-class variance that is added to the diagonal.
_MIN_RELATIVE_VARIANCE = 1e-3  # Of the total variance; classes may be single points.
_MAX_DISTANCE_RATIO = 1.3  # Leaving out a class's only example would put its mean at infinity.
MIN_CLASS_SIZE = 1e-3


class Discriminant(NamedTuple):
    """Class Gaussians with one shared covariance.

    Attributes:
        kernel: `[dim, num_classes]`.
        bias: `[num_classes]`. `x @ kernel + bias` is the log-likelihood, up to a function of `x`.
        corrections: `[num_examples, num_classes]`. Added to a fitted example's log-likelihood, it
            removes that example from the class means.
    """

    kernel: Array
    bias: Array
    corrections: Array


def fit_discriminant(features: Array, soft_labels: Array) -> Discriminant:
    """Fits the Gaussians.

    Args:
        features: `[num_examples, dim]`.
        soft_labels: `[num_examples, num_classes]`; each row sums to at most 1.

    Returns:
        The linear classifier, without class proportions.
    """
    num_examples, dim = features.shape
    center = features.mean(0)
    centered = features - center
    sizes = soft_labels.sum(0) + MIN_CLASS_SIZE
    means = soft_labels.T @ centered / sizes[:, None]
    total = centered.T @ centered / num_examples
    within = total - (means.T * sizes) @ means / num_examples
    variance = jnp.trace(within) + _MIN_RELATIVE_VARIANCE * jnp.trace(total) + 1e-9
    precision = jnp.linalg.inv(within + _SHRINKAGE * variance / dim * jnp.eye(dim))

    kernel = precision @ means.T
    bias = -(means.T * kernel).sum(0) / 2
    norms = ((centered @ precision) * centered).sum(1, keepdims=True)
    log_likelihoods = centered @ kernel + bias - norms / 2
    # Removing x from a mean multiplies x - mean by size / (size - x's weight).
    ratios = jnp.minimum(sizes / jax.nn.relu(sizes - soft_labels), _MAX_DISTANCE_RATIO)
    return Discriminant(kernel, bias - center @ kernel, (ratios**2 - 1) * log_likelihoods)
