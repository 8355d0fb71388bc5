"""The layers that the built-in networks share."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from ssl_cotrain.models.convolution import conv2d

DEVICE_AXIS = "devices"  # The name of the axis that a training step is mapped over.


class Conv(nn.Module):
    """A square convolution with no bias, computed in the dtype of its input."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        return conv2d(x, kernel.astype(x.dtype), self.stride)


def _compute_batch_statistics(x: Array, row_mask: Array | None) -> tuple[Array, Array]:
    """Returns each channel's mean and variance; with `row_mask`, over all devices' real rows."""
    rows = x.reshape(len(x), -1, x.shape[-1]).astype(jnp.float32)
    weights = jnp.ones(len(x)) if row_mask is None else row_mask
    sums = weights @ rows.sum(1), weights @ jnp.square(rows).sum(1), weights.sum() * rows.shape[1]
    total, squares, count = sums if row_mask is None else lax.psum(sums, DEVICE_AXIS)
    mean = total / count
    return mean, jnp.maximum(squares / count - mean**2, 0)


class BatchNorm(nn.Module):
    """Batch normalization over the real rows of the global batch.

    Flax's averages each device's own mean, which is wrong when padding leaves the devices with
    different numbers of real rows. The train step supplies `row_mask`. Without it, as in a user's
    own loop, the statistics are those of `x`, and `batch_stats` must be mutable, as in Flax.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, train: bool, row_mask: Array | None = None) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if train:
            mean, var = _compute_batch_statistics(x, row_mask)
            if not self.is_initializing():
                running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
                running_var.value += (1 - self.momentum) * (var - running_var.value)
        gain = scale * lax.rsqrt(var + self.epsilon)
        return x * gain.astype(x.dtype) + (bias - mean * gain).astype(x.dtype)
