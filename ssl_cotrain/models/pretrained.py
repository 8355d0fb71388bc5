"""Resizes and normalizes images as a pretrained network expects them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.models.resnet import ResNet
from ssl_cotrain.models.siglip import SiglipVisionTower
from ssl_cotrain.models.vit import VisionTransformer


class Pretrained(nn.Module):
    """A pretrained network behind its preprocessing. Takes RGB images in [0, 1].

    Attributes:
        network: The architecture.
        pixel_mean: Of each channel, in the network's training set.
        pixel_std: The standard deviation, likewise.
        image_size: The longer side to which images are resized.
        side_multiple: Each side is rounded to a multiple of this.
        keep_aspect_ratio: If False, images are stretched to a square.
    """

    network: VisionTransformer | SiglipVisionTower | ResNet
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    image_size: int
    side_multiple: int = 1
    keep_aspect_ratio: bool = True

    def __call__(self, images: Array, train: bool) -> Array:
        return self.extract_features(images, train)[0]

    def get_input_size(self, height: int, width: int) -> tuple[int, ...]:
        """Returns the height and width to which such an image is resized."""
        if not self.keep_aspect_ratio:
            return self.image_size, self.image_size
        scale = self.image_size / max(height, width) / self.side_multiple
        return tuple(max(round(side * scale), 1) * self.side_multiple for side in (height, width))

    def extract_features(
        self, images: Array, train: bool, dtype: str | None = None
    ) -> tuple[Array, ...]:
        """Runs the network.

        Args:
            images: `[batch_size, height, width, 3]` in [0, 1].
            train: Whether batch normalization uses the batch's statistics.
            dtype: What the network computes in. The default is the dtype of `images`.

        Returns:
            `[batch_size, width]` features for each output of the network, the main one first.
        """
        batch_size, height, width, channels = images.shape
        input_shape = (batch_size, *self.get_input_size(height, width), channels)
        x = jax.image.resize(images, input_shape, "cubic")
        x = (x - jnp.array(self.pixel_mean, x.dtype)) / jnp.array(self.pixel_std, x.dtype)
        return self.network.extract_features(x.astype(dtype or x.dtype), train)
