"""The two towers of SigLIP (Zhai et al., 2023) and SigLIP 2 (Tschannen et al., 2025)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.models.transformer import (
    TransformerSpec,
    apply_attention,
    apply_dense,
    apply_layer_norm,
    apply_mlp,
    apply_transformer,
    embed_patches,
    embedding_init,
)


class _AttentionPooling(nn.Module):
    """Reduces `[batch_size, num_tokens, width]` to `[batch_size, width]` with a learned query."""

    spec: TransformerSpec

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        spec = self.spec
        probe = self.param("probe", embedding_init, (1, 1, spec.width))
        x = apply_attention(spec, jnp.broadcast_to(probe, (tokens.shape[0], 1, spec.width)), tokens)
        return (x + apply_mlp(spec, apply_layer_norm("norm", spec, x)))[:, 0]


class SiglipVisionTower(nn.Module):
    """Embeds square images of the size that it was trained on.

    Attributes:
        spec: The transformer's sizes.
        patch_size: The side of a patch, in pixels.
    """

    spec: TransformerSpec
    patch_size: int

    @property
    def output_widths(self) -> tuple[int, ...]:
        """The width of each array that `extract_features` returns."""
        return (self.spec.width,)

    @nn.compact
    def extract_features(self, images: Array, train: bool) -> tuple[Array, ...]:
        """Runs the network.

        Args:
            images: `[batch_size, size, size, channels]`, normalized.
            train: Unused.

        Returns:
            One array: the `[batch_size, width]` embeddings, not normalized.
        """
        tokens = embed_patches(images, self.patch_size, self.spec.width)
        tokens += self.param("positions", embedding_init, tokens.shape[1:])
        tokens = apply_transformer(self.spec, tokens.astype(images.dtype))
        return (_AttentionPooling(self.spec, name="head")(tokens),)


class SiglipTextTower(nn.Module):
    """Embeds text in the vision tower's space.

    The caller looks up the token embeddings, whose table is over half of SigLIP 2's weights.

    Attributes:
        spec: The transformer's sizes.
        sequence_length: Every text is padded to this many tokens, as in training.
        output_width: Of the embedding.
    """

    spec: TransformerSpec
    sequence_length: int
    output_width: int

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        """Maps `[batch_size, sequence_length, width]` to `[batch_size, output_width]`."""
        tokens += self.param("positions", embedding_init, (self.sequence_length, self.spec.width))
        return apply_dense("head", self.output_width, apply_transformer(self.spec, tokens)[:, -1])
