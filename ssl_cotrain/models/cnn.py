"""Small networks that a CPU can train."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array, lax

from ssl_cotrain.models.convolution import max_pool, space_to_depth
from ssl_cotrain.models.layers import BatchNorm, Conv

_BANK_CNN_MAX_CELLS = 4 * 4
# Added to variances, in units of the data set's variance, so that noise is not amplified.
_STANDARDIZE_EPSILON = 0.013
_WHITEN_EPSILON = 0.02


def standardize_images(x: Array) -> Array:
    """Gives each `[height, width, channels]` image of a batch zero mean and about unit variance."""
    pixels = x.astype(jnp.float32)
    centered = pixels - pixels.mean((1, 2, 3), keepdims=True)
    variance = jnp.square(centered).mean((1, 2, 3), keepdims=True)
    return (centered * lax.rsqrt(variance + _STANDARDIZE_EPSILON)).astype(x.dtype)


def decorrelate_patches(patches: Array) -> Array:
    """Applies the orthonormal DCT over the rows, columns and channels of folded 2x2 patches.

    Its basis is close to the principal axes of natural images, so it needs no fitting.

    Args:
        patches: `[..., 4 * channels]`, as `space_to_depth` returns them.

    Returns:
        The coefficients, in the same shape.
    """
    size = patches.shape[-1]
    basis = scipy.fft.dctn(np.eye(size).reshape(size, 2, 2, -1), axes=(1, 2, 3), norm="ortho")
    return patches @ jnp.asarray(basis.reshape(size, size), patches.dtype)


def _flatten_feature_map(x: Array, max_cells: int) -> Array:
    """Pools a large map first, so that the next layer does not grow with the image."""
    while x.shape[1] * x.shape[2] > max_cells:
        x = max_pool(x)
    return x.reshape(len(x), -1)


class SmallCNN(nn.Module):
    """Stages that each halve the image and may add residual convolutions.

    Attributes:
        widths: The channels of each stage.
        depths: The residual convolutions of each stage.
        fold: Whether the first stage folds 2x2 pixels into channels, which is cheaper than pooling.
        hidden: The width of a dense layer over the whole map. 0 averages the map instead.
        standardize: Whether each image is standardized, which removes its brightness and contrast.
        whiten: Whether the folded patches are whitened. It has no effect without `fold`.
        max_cells: The map is max-pooled to at most this many cells before the dense layer.
    """

    widths: tuple[int, ...] = (16, 32, 64)
    depths: tuple[int, ...] = ()
    fold: bool = True
    hidden: int = 0
    standardize: bool = False
    whiten: bool = False
    max_cells: int = 7 * 7

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """Maps `[batch_size, height, width, channels]` images to `[batch_size, features]`."""
        # The layer names are keys of the stored weights.
        conv_names = (f"Conv_{index}" for index in itertools.count())
        norm_names = (f"BatchNorm_{index}" for index in itertools.count())

        def apply_conv(x: Array, width: int) -> Array:
            return Conv(width, name=next(conv_names))(x)

        def apply_norm_relu(x: Array) -> Array:
            return nn.relu(BatchNorm(name=next(norm_names))(x, train))

        if self.standardize:
            x = standardize_images(x)
        for stage, width in enumerate(self.widths):
            if self.fold and stage == 0:
                x = space_to_depth(x)
                if self.whiten:
                    x = BatchNorm(epsilon=_WHITEN_EPSILON, name="whiten")(
                        decorrelate_patches(x), train
                    )
                x = apply_norm_relu(apply_conv(x, width))
            else:
                x = apply_norm_relu(max_pool(apply_conv(x, width)))
            for _ in range(self.depths[stage] if self.depths else 0):
                x += apply_norm_relu(apply_conv(x, width))
        if not self.hidden:
            return x.mean((1, 2))
        dense = nn.Dense(self.hidden, use_bias=False, dtype=x.dtype, name="Dense_0")
        return apply_norm_relu(dense(_flatten_feature_map(x, self.max_cells)))


class BankCNN(nn.Module):
    """Bank et al.'s two convolutions and first dense layer. The view's head is the second.

    The first convolution is 6x6 with a stride of 2, written as a 3x3 one over folded pixels. The
    map is pooled to at most 4x4, which stands in for the shifts that no augmentation supplies.
    """

    widths: tuple[int, ...] = (16, 32)
    hidden: int = 128

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = space_to_depth(x)
        for index, width in enumerate(self.widths):
            bias = self.param(f"bias_{index}", nn.initializers.zeros, (width,))
            x = Conv(width, name=f"Conv_{index}")(x)
            x = nn.relu((max_pool(x) if index else x) + bias.astype(x.dtype))
        x = _flatten_feature_map(x, _BANK_CNN_MAX_CELLS)
        if not self.hidden:
            return x
        return nn.relu(nn.Dense(self.hidden, dtype=x.dtype, name="Dense_0")(x))


class Perceptron(nn.Module):
    """For vectors: one hidden layer, or none if `hidden` is 0."""

    hidden: int = 0

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return nn.relu(nn.Dense(self.hidden, name="Dense_0")(x)) if self.hidden else x
