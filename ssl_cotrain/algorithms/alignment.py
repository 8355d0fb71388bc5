"""Distribution alignment (Berthelot et al., 2020): corrects a teacher's bias between classes."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

_MIN_MARGINAL = 1e-4  # Bounds the correction of a class that is never predicted.


@dataclasses.dataclass(frozen=True)
class DistributionAlignment:
    """Divides the teacher's probabilities by a power of their running mean.

    Without it, a class that starts under-predicted loses its remaining examples to its neighbors.
    With it, a class that is really small takes examples from large ones. The first happens while
    the teacher is uncertain, and the second continues afterwards, hence `full_power_uncertainty`.

    Attributes:
        power: 1 aligns the predictions to a uniform distribution, and 0 changes nothing.
        full_power_uncertainty: The power falls quadratically as a batch's uncertainty, 1 minus its
            mean top probability, falls below this. 0 keeps the power constant.
        equalizes_counts: Whether the running mean is replaced by an integral controller's state,
            which changes until the aligned predictions name every class equally often.
        momentum: The decay of the running mean; 1 minus it is that controller's gain.
    """

    power: float = 0.0
    full_power_uncertainty: float = 0.0
    equalizes_counts: bool = False
    momentum: float = 0.98

    def compute_class_weights(self, class_marginal: Array, probabilities: Array) -> Array:
        """Returns the `[num_classes]` factors by which to multiply a batch's probabilities.

        Args:
            class_marginal: The `[num_classes]` running mean.
            probabilities: The whole batch's `[..., num_classes]` unaligned probabilities.
        """
        power = jnp.float32(self.power)
        if self.full_power_uncertainty:
            uncertainty = 1 - probabilities.max(-1).mean()
            power *= jnp.minimum(uncertainty / self.full_power_uncertainty, 1) ** 2
        return (class_marginal + _MIN_MARGINAL) ** -power

    def update_marginal(self, class_marginal: Array, probabilities: Array) -> Array:
        """Returns the next `[num_classes]` running mean, from the arguments of the class weights."""
        num_classes, rate = len(class_marginal), 1 - self.momentum
        rows = probabilities.reshape(-1, num_classes)
        if not self.equalizes_counts:
            return jnp.asarray(optax.incremental_update(rows.mean(0), class_marginal, rate))
        labels = (rows * self.compute_class_weights(class_marginal, rows)).argmax(1)
        excess = num_classes * jax.nn.one_hot(labels, num_classes).mean(0) - 1
        # The floor stops the state from winding up while the power is near 0.
        marginal = jnp.maximum(class_marginal * jnp.exp(rate * excess), _MIN_MARGINAL)
        return marginal / marginal.sum()


def reweight_classes(probabilities: Array, class_weights: Array) -> Array:
    """Multiplies `[..., num_classes]` probabilities by `[num_classes]` weights, and normalizes."""
    weighted = probabilities * class_weights
    return weighted / weighted.sum(-1, keepdims=True)
