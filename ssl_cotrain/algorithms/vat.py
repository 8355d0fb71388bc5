"""Virtual adversarial training (Miyato et al., 2018)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.losses import Context

# ξ, as a fraction of the radius. A smaller step would vanish in the rounding of bfloat16 inputs.
_PROBE_FRACTION = 0.1
_MIN_MEAN_SQUARE = 1e-30


def _normalize_rows(x: Array) -> Array:
    """Scales each example to a root mean square of 1."""
    mean_square = jnp.square(x).mean(tuple(range(1, x.ndim)), keepdims=True)
    return x * lax.rsqrt(mean_square + _MIN_MEAN_SQUARE)


@dataclasses.dataclass(frozen=True)
class VirtualAdversarial:
    """The KL divergence under the perturbation of each pool example that most increases it.

    One step of the power iteration, from a random direction, finds that perturbation.

    Attributes:
        radius: Its root mean square, in standard deviations of the batch's inputs. The paper's ε,
            an L2 norm, is `radius * inputs.std() * sqrt(inputs[0].size)`.
    """

    radius: float

    def __call__(self, context: Context) -> Array:
        pool = context.pool
        radius = self.radius * pool.inputs.std()

        def compute_view_loss(view: int) -> Array:
            def compute_logits(perturbation: Array | float) -> Array:
                return pool.forward(view, pool.inputs + perturbation, stochastic=False)[0]

            targets = lax.stop_gradient(jax.nn.softmax(compute_logits(0.0)))

            def compute_divergence(perturbation: Array) -> Array:
                log_probabilities = jax.nn.log_softmax(compute_logits(perturbation))
                return optax.kl_divergence(log_probabilities, targets).mean()

            noise = jax.random.normal(jax.random.fold_in(context.key, view), pool.inputs.shape)
            probe = _PROBE_FRACTION * radius * _normalize_rows(noise)
            direction = _normalize_rows(jax.grad(compute_divergence)(probe))
            return compute_divergence(lax.stop_gradient(radius * direction))

        return jnp.stack([compute_view_loss(view) for view in range(len(pool.logits))]).sum()
