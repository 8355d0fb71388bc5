"""Residual networks. `ResNet` has the layer names of torchvision and timm, to load their weights."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.models.layers import BatchNorm, Conv

_STEM_WIDTH = 64
_BOTTLENECK_EXPANSION = 4
_WIDE_STEM_WIDTH = 16
_LEAKY_RELU_SLOPE = 0.1


class WideResNet(nn.Module):
    """WRN-28 (Zagoruyko and Komodakis, 2016). The default widths make it WRN-28-2.

    Attributes:
        widths: The channels of each stage.
        blocks_per_stage: The residual blocks in each.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    blocks_per_stage: int = 4

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def apply_norm_relu(x: Array) -> Array:
            return nn.leaky_relu(BatchNorm()(x, train), _LEAKY_RELU_SLOPE)

        x = Conv(_WIDE_STEM_WIDTH)(x)
        for stage, width in enumerate(self.widths):
            for block in range(self.blocks_per_stage):
                stride = 2 if stage and not block else 1
                y = apply_norm_relu(x)
                if stride > 1 or x.shape[-1] != width:
                    x = Conv(width, 1, stride)(y)
                x += Conv(width)(apply_norm_relu(Conv(width, 3, stride)(y)))
        return apply_norm_relu(x).mean((1, 2))


class _ResidualBlock(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        if self.bottleneck:
            layers = [(self.width, 1, 1), layers[0], (_BOTTLENECK_EXPANSION * self.width, 1, 1)]
        y = x
        for index, layer in enumerate(layers, 1):
            y = Conv(*layer, name=f"conv{index}")(nn.relu(y) if index > 1 else y)
            y = BatchNorm(name=f"bn{index}")(y, train)
        if self.stride > 1 or x.shape != y.shape:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample.0")(x)
            x = BatchNorm(name="downsample.1")(x, train)
        return nn.relu(x + y)


def _apply_max_pool(x: Array) -> Array:
    """A 3x3 max-pool of stride 2 over non-negative values, four times as fast as Flax's on a CPU."""
    height, width = x.shape[1:3]
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = (x[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3))
    return functools.reduce(jnp.maximum, windows)


class ResNet(nn.Module):
    """ResNet-50 by default (He et al., 2016).

    Attributes:
        stage_sizes: The number of blocks in each stage.
        bottleneck: Whether a block has three layers, not two.
        small_images: Whether the stem keeps the resolution, as is usual at 32 pixels.
    """

    stage_sizes: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    small_images: bool = False

    @property
    def output_widths(self) -> tuple[int, ...]:
        """The width of each array that `extract_features` returns."""
        expansion = _BOTTLENECK_EXPANSION if self.bottleneck else 1
        last_width = _STEM_WIDTH * 2 ** (len(self.stage_sizes) - 1) * expansion
        return last_width, last_width // 2

    def __call__(self, x: Array, train: bool) -> Array:
        return self.extract_features(x, train)[0]

    @nn.compact
    def extract_features(self, x: Array, train: bool) -> tuple[Array, Array]:
        """Runs the network.

        Args:
            x: `[batch_size, height, width, channels]` normalized images.
            train: Whether batch normalization uses the batch's statistics.

        Returns:
            The spatial mean of the last stage and of the one before it, `[batch_size, channels]`.
        """
        stage_means = []
        kernel_size, stride = (3, 1) if self.small_images else (7, 2)
        x = nn.relu(
            BatchNorm(name="bn1")(Conv(_STEM_WIDTH, kernel_size, stride, name="conv1")(x), train)
        )
        if not self.small_images:
            x = _apply_max_pool(x)
        for stage, num_blocks in enumerate(self.stage_sizes):
            for block in range(num_blocks):
                stride = 2 if stage and not block else 1
                name = f"layer{stage + 1}.{block}"
                x = _ResidualBlock(_STEM_WIDTH * 2**stage, stride, self.bottleneck, name=name)(
                    x, train
                )
            stage_means.append(x.mean((1, 2)))
        return stage_means[-1], stage_means[-2]
