"""The semi-supervised GAN with feature matching (Salimans et al., 2016, sections 3.1 and 5)."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.losses import Context, TermSetup
from ssl_cotrain.array_types import PyTree

_LATENT_WIDTH = 100
_GENERATOR_OPTIMIZER = optax.adam(3e-3, b1=0.5)


class Generator(nn.Module):
    """The paper's MNIST generator: dense layers with batch normalization and softplus.

    Attributes:
        output_shape: Of one example. Images are in [0, 1], and vectors are unbounded.
        hidden_widths: The widths of the hidden layers.
    """

    output_shape: tuple[int, ...]
    hidden_widths: tuple[int, ...] = (500, 500)

    @nn.compact
    def __call__(self, latents: Array) -> Array:
        x = latents
        for width in self.hidden_widths:
            # Each feature over the batch. The generator only trains, so it keeps no running mean.
            normalize = nn.LayerNorm(reduction_axes=0, use_scale=False)
            x = nn.softplus(normalize(nn.Dense(width, use_bias=False)(x)))
        x = nn.Dense(math.prod(self.output_shape))(x).reshape(len(x), *self.output_shape)
        return nn.sigmoid(x) if len(self.output_shape) > 1 else x


@dataclasses.dataclass(frozen=True)
class FeatureMatchingGan:
    """The views' unsupervised discriminator loss, plus the generator's feature-matching loss.

    A view is the discriminator D(x) = Z / (Z + 1), where Z sums the exponentials of its logits.
    The first loss trains only the views, and the second only the generator.
    """

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return _GENERATOR_OPTIMIZER

    def init_params(self, key: Array, setup: TermSetup) -> PyTree:
        """Returns the generator's variables."""
        return jax.jit(Generator(setup.input_shape).init)(key, jnp.zeros((1, _LATENT_WIDTH)))

    def __call__(self, context: Context) -> Array:
        pool, real = context.pool, context.pool.inputs
        latents = jax.random.uniform(context.key, (len(real), _LATENT_WIDTH))
        fake = jnp.asarray(Generator(real.shape[1:]).apply(context.params, latents))
        # In one batch, or batch normalization would hide the difference between their statistics.
        inputs = jnp.concatenate([real, fake])

        def compute_view_loss(view: int) -> Array:
            logits = pool.apply(view, lax.stop_gradient(inputs))
            real_log_z, fake_log_z = jnp.split(jax.nn.logsumexp(logits, axis=-1), 2)
            discriminator_loss = nn.softplus(-real_log_z).mean() + nn.softplus(fake_log_z).mean()

            real_features, fake_features = jnp.split(pool.forward(view, inputs, frozen=True)[1], 2)
            difference = lax.stop_gradient(real_features.mean(0)) - fake_features.mean(0)
            return discriminator_loss + jnp.square(difference).mean()

        return jnp.stack([compute_view_loss(view) for view in range(len(pool.logits))]).sum()
