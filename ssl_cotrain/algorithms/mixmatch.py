"""MixMatch (Berthelot et al., 2019, Algorithm 1 and eq. 2 to 11)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.losses import Context, sharpen_probabilities

_TEMPERATURE = 0.5  # T, which sharpens the predicted labels.
_MIXUP_ALPHA = 0.75


def apply_mixup(key: Array, inputs: Array, targets: Array, alpha: float) -> tuple[Array, Array]:
    """Mixes each example with a random one, and gives the larger weight to the original.

    Args:
        key: Draws the partners, and a weight from Beta(alpha, alpha) for each example.
        inputs: `[num_examples, ...]`.
        targets: `[num_examples, num_classes]` probabilities.
        alpha: The parameter of that distribution.

    Returns:
        The mixed inputs and targets, in the same shapes.
    """
    weight_key, partner_key = jax.random.split(key)
    weights = jax.random.beta(weight_key, alpha, alpha, (len(inputs),))
    weights = jnp.maximum(weights, 1 - weights)
    partners = jax.random.permutation(partner_key, len(inputs))
    mix_rows = jax.vmap(lambda weight, row, partner: weight * row + (1 - weight) * partner)
    mixed_inputs = mix_rows(weights, inputs, inputs[partners])
    return mixed_inputs, mix_rows(weights, targets, targets[partners])


def _mix_batch(context: Context, view: int) -> tuple[Array, Array]:
    """Returns the mixed inputs and targets: the labeled rows, then twice the pool's rows.

    The paper's K = 2 augmentations of a pool example are the teacher's and the student's.
    """
    labeled, pool = context.labelled, context.pool
    assert pool.teacher_inputs is not None
    mean_probabilities = (pool.teacher[view].mean(0) + jax.nn.softmax(pool.logits[view])) / 2
    pool_targets = lax.stop_gradient(sharpen_probabilities(mean_probabilities, _TEMPERATURE))
    labeled_targets = jax.nn.one_hot(labeled.targets[view], pool_targets.shape[-1])
    inputs = jnp.concatenate([labeled.inputs, pool.teacher_inputs, pool.inputs])
    targets = jnp.concatenate([labeled_targets, pool_targets, pool_targets])
    return apply_mixup(context.key, inputs, targets, _MIXUP_ALPHA)


def mixmatch_labeled_loss(context: Context) -> Array:
    """L_X, the cross-entropy on the mixed labeled examples."""
    labeled, total = context.labelled, jnp.float32(0)
    for view, weights in enumerate(labeled.weights):
        inputs, targets = (rows[: len(weights)] for rows in _mix_batch(context, view))
        total += (
            weights * optax.softmax_cross_entropy(labeled.apply(view, inputs), targets)
        ).mean()
    return total


def mixmatch_unlabeled_loss(context: Context) -> Array:
    """L_U, the mean squared error of the probabilities on the mixed pool examples."""
    labeled_count, total = len(context.labelled.inputs), jnp.float32(0)
    for view in range(len(context.pool.logits)):
        inputs, targets = (rows[labeled_count:] for rows in _mix_batch(context, view))
        total += jnp.square(jax.nn.softmax(context.pool.apply(view, inputs)) - targets).mean()
    return total
