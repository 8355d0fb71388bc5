"""Co-teaching (Han et al., 2018, Algorithm 1), for labels of which some are wrong."""

import dataclasses

import jax.numpy as jnp
import optax
from jax import Array

from ssl_cotrain.algorithms.losses import Context


@dataclasses.dataclass(frozen=True)
class CoTeaching:
    """Each view's mean cross-entropy on the examples on which the previous view's is smallest.

    It keeps the fraction R = 1 − τ·min(progress / ramp, 1) of each batch.

    Attributes:
        forget_rate: τ, an estimate of the fraction of wrong labels.
        ramp: The fraction of the run in which R falls to 1 − τ: the paper's 10 epochs of 200.
    """

    forget_rate: float
    ramp: float = 0.05

    def __call__(self, context: Context) -> Array:
        labeled = context.labelled
        losses = optax.softmax_cross_entropy_with_integer_labels(labeled.logits, labeled.targets)
        keep_fraction = 1 - self.forget_rate * jnp.minimum(context.progress / self.ramp, 1)
        keep_count = jnp.maximum(jnp.round(keep_fraction * losses.shape[1]), 1)
        is_small_loss = losses.argsort(-1).argsort(-1) < keep_count
        weights = labeled.weights * jnp.roll(is_small_loss, 1, axis=0)
        return (weights * losses).sum() / keep_count
