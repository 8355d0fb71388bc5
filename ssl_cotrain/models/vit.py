"""Vision transformers: ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023).

The names of layers and parameters are keys in stored models.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.models.transformer import (
    TransformerSpec,
    apply_transformer,
    embed_patches,
    embedding_init,
)

_BICUBIC_COEFFICIENT = -0.75  # PyTorch's. `jax.image.resize` has -0.5.


def _make_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Returns PyTorch's bicubic resampling as an `[output_size, input_size]` matrix."""
    a = _BICUBIC_COEFFICIENT
    coordinates = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    taps = np.floor(coordinates)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - coordinates[:, None])
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((output_size, input_size), np.float32)
    columns = taps.clip(0, input_size - 1).astype(int)
    np.add.at(matrix, (np.arange(output_size)[:, None], columns), weights)
    return matrix


class VisionTransformer(nn.Module):
    """Takes any image size, by resampling the position embeddings.

    Attributes:
        spec: The transformer's sizes.
        patch_size: The side of a patch, in pixels.
        grid_size: The side of the stored position embeddings, in patches.
        num_registers: Extra tokens that are no part of the output (Darcet et al., 2024).
        antialias: Whether the position embeddings are low-pass filtered as they are resampled.
    """

    spec: TransformerSpec
    patch_size: int
    grid_size: int
    num_registers: int = 0
    antialias: bool = False

    @property
    def output_widths(self) -> tuple[int, ...]:
        """The width of each array that `extract_features` returns."""
        return self.spec.width, self.spec.width

    def __call__(self, images: Array, train: bool) -> Array:
        return self.extract_features(images, train)[0]

    def _resample_positions(self, positions: Array, rows: int, columns: int) -> Array:
        grid = positions.reshape(self.grid_size, self.grid_size, -1)
        if self.antialias:  # With a filter, PyTorch's kernel is the same as JAX's.
            grid = jax.image.resize(grid, (rows, columns, self.spec.width), "cubic")
        else:
            row_matrix = _make_bicubic_matrix(self.grid_size, rows)
            column_matrix = _make_bicubic_matrix(self.grid_size, columns)
            grid = jnp.einsum("ri,cj,ijd->rcd", row_matrix, column_matrix, grid)
        return grid.reshape(rows * columns, -1)

    @nn.compact
    def extract_features(self, images: Array, train: bool) -> tuple[Array, ...]:
        """Runs the network.

        Args:
            images: `[batch_size, height, width, channels]`, normalized.
            train: Unused.

        Returns:
            The class token and the mean patch token, each `[batch_size, width]`.
        """
        width = self.spec.width
        rows, columns = (side // self.patch_size for side in images.shape[1:3])
        positions = self.param("positions", embedding_init, (1, 1 + self.grid_size**2, width))
        patches = embed_patches(images, self.patch_size, width)
        patches += self._resample_positions(positions[0, 1:], rows, columns)

        prefix = self.param("token", embedding_init, (1, 1, width)) + positions[:, :1]
        if self.num_registers:
            registers = self.param("registers", embedding_init, (1, self.num_registers, width))
            prefix = jnp.concatenate([prefix, registers], axis=1)
        prefix = jnp.broadcast_to(prefix, (images.shape[0], *prefix.shape[1:]))
        tokens = jnp.concatenate([prefix, patches], axis=1).astype(images.dtype)
        tokens = apply_transformer(self.spec, tokens)
        return tokens[:, 0], tokens[:, 1 + self.num_registers :].mean(1)
