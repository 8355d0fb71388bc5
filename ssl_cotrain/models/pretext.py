"""The backbone of DSSCo-Training's pretext networks."""

import flax.linen as nn
from jax import Array

from ssl_cotrain.models.convolution import max_pool, space_to_depth
from ssl_cotrain.models.layers import BatchNorm, Conv

_MAX_MAP_SIDE = 4  # A larger map is pooled, so that the feature width does not grow with the image.


class PretextCNN(nn.Module):
    """Returns the flattened output of its last normalized convolution (Díaz et al., Figure 4).

    Attributes:
        widths: The channels of each stage. Every stage halves the image.
    """

    widths: tuple[int, ...] = (16, 32, 64)

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = space_to_depth(x)
        for stage, width in enumerate(self.widths):
            x = Conv(width)(x)
            x = nn.relu(BatchNorm()(max_pool(x) if stage else x, train))
        while max(x.shape[1:3]) > _MAX_MAP_SIDE:
            x = max_pool(x)
        return x.reshape(len(x), -1)
