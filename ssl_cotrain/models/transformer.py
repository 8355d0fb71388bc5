"""The layers that ViT, DINOv2 and SigLIP share. Their names are keys in stored models."""

import dataclasses
import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_QUICK_GELU_SLOPE = 1.702


def _apply_exact_gelu(x: Array) -> Array:
    """`jax.nn.gelu(approximate=False)` calls `erfc`, which is slower on the CPU."""
    return x * (1 + jax.lax.erf(x / math.sqrt(2))) / 2


# By the values of `hidden_act` in a Hugging Face config.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _apply_exact_gelu,
    **dict.fromkeys(
        ("gelu_pytorch_tanh", "gelu_new", "gelu_fast"),
        functools.partial(jax.nn.gelu, approximate=True),
    ),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(_QUICK_GELU_SLOPE * x),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
embedding_init = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class TransformerSpec:
    """The hyperparameters of a stack of pre-norm transformer blocks.

    Attributes:
        width: Of a token.
        depth: The number of blocks.
        num_heads: Of the attention.
        mlp_width: The hidden width of each block's MLP.
        epsilon: Of the layer normalization.
        activation: The MLP's, a key of `ACTIVATIONS`.
        use_swiglu: Whether the MLP is gated, in place of `activation`.
        use_layer_scale: Whether each residual branch has a learned scale, as in DINOv2.
        use_qkv_bias: Whether the attention's input projections have a bias.
    """

    width: int
    depth: int
    num_heads: int
    mlp_width: int
    epsilon: float = 1e-6
    activation: str = "gelu"
    use_swiglu: bool = False
    use_layer_scale: bool = False
    use_qkv_bias: bool = True


# These functions create their layers in the compact method that calls them.


def apply_dense(name: str, features: int, x: Array, use_bias: bool = True) -> Array:
    """Maps `[..., width]` to `[..., features]`, in the dtype of `x`."""
    return nn.Dense(features, use_bias, dtype=x.dtype, name=name)(x)


def apply_layer_norm(name: str, spec: TransformerSpec, x: Array) -> Array:
    """Normalizes the last axis, and keeps the dtype of `x`."""
    return nn.LayerNorm(spec.epsilon, dtype=x.dtype, name=name)(x)


def apply_mlp(spec: TransformerSpec, x: Array) -> Array:
    """Maps `[..., width]` to `[..., width]` through one hidden layer."""
    if spec.use_swiglu:
        gate, x = jnp.split(apply_dense("fc1", 2 * spec.mlp_width, x), 2, axis=-1)
        x = nn.silu(gate) * x
    else:
        x = ACTIVATIONS[spec.activation](apply_dense("fc1", spec.mlp_width, x))
    return apply_dense("fc2", spec.width, x)


def apply_attention(spec: TransformerSpec, queries: Array, tokens: Array) -> Array:
    """Applies multi-head attention, without a mask.

    Args:
        spec: The sizes.
        queries: `[batch_size, num_queries, width]`.
        tokens: `[batch_size, num_tokens, width]`, the source of the keys and values.

    Returns:
        `[batch_size, num_queries, width]`.
    """

    def project_heads(name: str, x: Array) -> Array:
        x = apply_dense(name, spec.width, x, spec.use_qkv_bias)
        return x.reshape(*x.shape[:2], spec.num_heads, spec.width // spec.num_heads).swapaxes(1, 2)

    query = project_heads("query", queries)
    key, value = project_heads("key", tokens), project_heads("value", tokens)
    logits = (query / math.sqrt(query.shape[-1])) @ key.swapaxes(2, 3)
    weights = jax.nn.softmax(logits.astype(jnp.float32)).astype(value.dtype)
    return apply_dense("out", spec.width, (weights @ value).swapaxes(1, 2).reshape(queries.shape))


class _TransformerBlock(nn.Module):
    spec: TransformerSpec

    @nn.compact
    def __call__(self, x: Array) -> Array:
        spec = self.spec

        def apply_layer_scale(name: str, y: Array) -> Array:
            if not spec.use_layer_scale:
                return y
            return y * self.param(name, nn.initializers.ones, (spec.width,)).astype(y.dtype)

        normalized = apply_layer_norm("norm1", spec, x)
        x += apply_layer_scale("scale1", apply_attention(spec, normalized, normalized))
        return x + apply_layer_scale("scale2", apply_mlp(spec, apply_layer_norm("norm2", spec, x)))


def apply_transformer(spec: TransformerSpec, tokens: Array) -> Array:
    """Runs the blocks and the final normalization.

    Args:
        spec: The sizes.
        tokens: `[batch_size, num_tokens, width]`, in the dtype to compute in.

    Returns:
        `[batch_size, num_tokens, width]` in float32.
    """
    for index in range(spec.depth):
        tokens = _TransformerBlock(spec, name=f"block{index}")(tokens)
    return nn.LayerNorm(spec.epsilon, name="norm")(tokens)


def embed_patches(images: Array, patch_size: int, width: int) -> Array:
    """Projects each patch to a token.

    Args:
        images: `[batch_size, height, width, channels]`. Pixels past the last patch are dropped.
        patch_size: The side of a patch, in pixels.
        width: Of a token.

    Returns:
        `[batch_size, rows * columns, width]`, in row-major order.
    """
    batch_size, image_height, image_width, channels = images.shape
    rows, columns = image_height // patch_size, image_width // patch_size
    x = images[:, : rows * patch_size, : columns * patch_size]
    x = x.reshape(batch_size, rows, patch_size, columns, patch_size * channels).swapaxes(2, 3)
    x = x.reshape(batch_size, rows * columns, patch_size**2 * channels)
    return apply_dense("patches", width, x)
