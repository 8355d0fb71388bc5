"""The Γ-model: a Ladder network that denoises only its top layer (Rasmus et al., 2015)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssl_cotrain.algorithms.losses import Context, TermSetup

# a1 to a10 of the denoising function, as the authors' code initializes them.
_INITIAL_COEFFICIENTS = (0, 1, 0, 0, 0, 0, 1, 0, 0, 0)
# The coefficients are not a weight matrix, so they do not take the run's optimizer.
_DECODER_OPTIMIZER = optax.adam(1e-2)
_VARIANCE_EPSILON = 1e-5


def denoise_layer(coefficients: Array, corrupted: Array, top_down: Array) -> Array:
    """Computes the paper's g: ẑ = (z̃ − μ(u))·v(u) + μ(u).

    Args:
        coefficients: `[10, width]`; μ(u) = a1·sigmoid(a2·u + a3) + a4·u + a5, and v(u) is the same
            function of a6 to a10.
        corrupted: z̃, `[batch_size, width]`.
        top_down: u, `[batch_size, width]`.

    Returns:
        ẑ, `[batch_size, width]`.
    """
    mean, gain = (
        a[0] * jax.nn.sigmoid(a[1] * top_down + a[2]) + a[3] * top_down + a[4]
        for a in jnp.split(coefficients, 2)
    )
    return (corrupted - mean) * gain + mean


@dataclasses.dataclass(frozen=True)
class GammaModel:
    """The squared error between the clean top layer and its reconstruction from the corrupted one.

    The corrupted encoder is the student under `model.noise`, and the top layer is its logits,
    normalized over the pool batch.

    Attributes:
        noise_std: The standard deviation of the noise on the top layer.
    """

    noise_std: float

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return _DECODER_OPTIMIZER

    def init_params(self, key: Array, setup: TermSetup) -> Array:
        """Returns the denoising functions' `[num_views, 10, num_classes]` coefficients."""
        coefficients = jnp.array(_INITIAL_COEFFICIENTS, jnp.float32)[:, None]
        return jnp.tile(coefficients, (setup.num_views, 1, setup.num_classes))

    def __call__(self, context: Context) -> Array:
        pool = context.pool
        views = range(len(pool.logits))
        clean_logits = [pool.forward(view, pool.inputs, stochastic=False)[0] for view in views]
        clean = jax.nn.standardize(jnp.stack(clean_logits), axis=1)
        noise = self.noise_std * jax.random.normal(context.key, pool.logits.shape)
        corrupted = jax.nn.standardize(pool.logits, axis=1) + noise
        # The classifier's output is the corrupted layer after its scale and shift are restored.
        scale = jnp.sqrt(pool.logits.var(1, keepdims=True) + _VARIANCE_EPSILON)
        top_down = jax.nn.standardize(jax.nn.softmax(pool.logits + scale * noise), axis=1)
        denoised = jax.vmap(denoise_layer)(context.params, corrupted, top_down)
        return jnp.square(denoised - clean).mean((1, 2)).sum()
