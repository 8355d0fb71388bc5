"""Applies a classifier in training mode or with MC dropout.

Dropout layers are intercepted wherever they are, so a user's module needs no mode of its own.
"""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.models.classifier import (
    Classifier,
    Inputs,
    Variables,
    View,
    apply_deterministic,
    init_classifier,
)
from ssl_cotrain.models.layers import BatchNorm

# From a dropout layer, its input and its index in call order to its output.
DropoutFunction = Callable[[nn.Dropout, Array, int], Array]


def _intercept_layers(
    apply_dropout: DropoutFunction,
    row_mask: Array | None = None,
    sample_noise: Callable[[Array, int], Array] | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Replaces the dropout layers, passes `row_mask` to `BatchNorm`, and adds noise.

    Args:
        apply_dropout: Called in place of each dropout layer.
        row_mask: `[num_examples]`, 0 on padding.
        sample_noise: From an activation and a layer index to noise of the same shape, which is
            added to the backbone's input and to each batch-normalized activation.

    Returns:
        A context in which modules are intercepted.
    """
    layer_indices = itertools.count()

    def intercept_call(
        call: Callable[..., Array],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        context: nn.module.InterceptorContext,
    ) -> Array:
        module = context.module
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        if isinstance(module, nn.Dropout) and 0 < module.rate < 1:
            return apply_dropout(module, args[0] if args else kwargs["inputs"], next(layer_indices))
        if isinstance(module, BatchNorm):
            x = call(*args, **kwargs, row_mask=row_mask)
            if sample_noise is None:
                return x
            # The noise precedes the learned scale, which could otherwise grow to drown it out.
            scale = jnp.asarray(module.get_variable("params", "scale"), x.dtype)
            return x + scale * sample_noise(x, next(layer_indices))
        if sample_noise is not None and module.path == ("backbone",):
            args = (args[0] + sample_noise(args[0], next(layer_indices)), *args[1:])
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept_call)


def _sample_mask(layer: nn.Dropout, x: Array, key: Array) -> Array:
    """Returns a rescaled dropout mask for one row of `x`."""
    broadcast_axes = {axis % x.ndim for axis in layer.broadcast_dims}
    shape = [1 if axis in broadcast_axes else x.shape[axis] for axis in range(1, x.ndim)]
    return (jax.random.bernoulli(key, 1 - layer.rate, shape) / (1 - layer.rate)).astype(x.dtype)


def apply_train_mode(
    view: Classifier,
    variables: Variables,
    inputs: Inputs,
    keys: Array,
    row_mask: Array,
    *,
    noise_std: float = 0.0,
    stochastic: bool = True,
    pretext: bool = False,
) -> tuple[Array, Array, Variables]:
    """Runs a view with batch statistics, inside a `pmap` over `DEVICE_AXIS`.

    Args:
        view: The network.
        variables: Its variables.
        inputs: This device's `num_examples` rows.
        keys: `[num_examples]`; each row draws its masks and its noise from its own key.
        row_mask: `[num_examples]`, 0 on padding.
        noise_std: Of Gaussian noise on the input and on each batch-normalized activation.
        stochastic: Whether dropout and that noise apply.
        pretext: Whether to run the view's pretext network instead of its classifier.

    Returns:
        `[num_examples, num_classes]` logits, `[num_examples, width]` features, and the updated
        batch statistics.
    """

    def sample_rows(sample_row: Callable[[Array], Array], x: Array, layer_index: int) -> Array:
        if len(x) != len(keys):  # The module has folded another axis into the batch axis.
            return sample_row(jax.random.fold_in(keys[0], layer_index))
        return jax.vmap(lambda key: sample_row(jax.random.fold_in(key, layer_index)))(keys)

    def apply_dropout(layer: nn.Dropout, x: Array, layer_index: int) -> Array:
        if not stochastic:
            return x
        return x * sample_rows(lambda key: _sample_mask(layer, x, key), x, layer_index)

    def sample_noise(x: Array, layer_index: int) -> Array:
        noise = sample_rows(lambda key: jax.random.normal(key, x.shape[1:]), x, layer_index)
        return (noise_std * noise).astype(x.dtype)

    has_noise = stochastic and noise_std > 0
    with _intercept_layers(apply_dropout, row_mask, sample_noise if has_noise else None):
        (logits, features), batch_stats = view.apply(
            variables,
            inputs,
            train=True,
            pretext=pretext,
            mutable=["batch_stats"],
            rngs={"dropout": keys[0]},
        )
    return logits, features, dict(batch_stats)


def apply_mc_dropout(
    view: View, variables: Variables, inputs: Inputs, key: Array, passes: int
) -> tuple[Array, Array, Array]:
    """Runs a view in inference mode, with and without dropout.

    Only the masks are mapped over, so `vmap` runs all that precedes the first dropout layer once.
    The pass without dropout is one more element of the map, with masks of 1. All examples share a
    pass's masks, so an example's result does not depend on its batch.

    Args:
        view: The network.
        variables: Its variables.
        inputs: `num_examples` rows.
        key: Draws the masks.
        passes: The number of passes with dropout. 0 returns the pass without dropout in their stead.

    Returns:
        `[passes, num_examples, num_classes]` logits with dropout, and `[num_examples, num_classes]`
        logits and `[num_examples, width]` features without.
    """

    def run_pass(pass_index: Array) -> tuple[Array, Array]:
        def apply_dropout(layer: nn.Dropout, x: Array, layer_index: int) -> Array:
            mask_key = jax.random.fold_in(jax.random.fold_in(key, pass_index), layer_index)
            return x * jnp.where(pass_index > 0, _sample_mask(layer, x, mask_key), 1)

        with _intercept_layers(apply_dropout):
            return apply_deterministic(view, variables, inputs)

    if not passes:
        logits, features = apply_deterministic(view, variables, inputs)
        return logits[None], logits, features
    logits, features = jax.vmap(run_pass)(jnp.arange(passes + 1))
    return logits[1:], logits[0], features[0]


def get_dropout_input_sizes(view: View, example: Inputs) -> dict[str, int]:
    """Returns the number of activations that one example has at each dropout layer, by its path."""
    sizes = {}

    def record_size(layer: nn.Dropout, x: Array, layer_index: int) -> Array:
        sizes["/".join(layer.path)] = math.prod(x.shape) // len(example.main)
        return x

    with _intercept_layers(record_size):
        jax.eval_shape(lambda: init_classifier(view, jax.random.key(0), example))
    return sizes
