"""A view is a backbone and a head."""

from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.algorithms import pretext_tasks
from ssl_cotrain.array_types import PyTree
from ssl_cotrain.models.pretext import PretextCNN

Variables = dict[str, PyTree]

_PROJECTION_WIDTH = 32  # Of the side features.
_HEAD_INIT_STD = 0.01


class Inputs(NamedTuple):
    """What the views read: arrays on the host or on a device, or their shapes.

    Attributes:
        main: `[num_examples, height, width, channels]` pixels, or `[num_examples, width]` vectors.
        side_features: For each frozen pretext network, `[num_examples, width]` features.
    """

    main: PyTree
    side_features: tuple[PyTree, ...] = ()


class View(Protocol):
    """A hashable Flax module that is called like a `Classifier`, as far as inference needs."""

    @property
    def num_classes(self) -> int: ...

    def __hash__(self) -> int: ...

    def init(self, rngs: Array, *args: Any, **kwargs: Any) -> PyTree: ...

    def apply(self, variables: PyTree, *args: Any, **kwargs: Any) -> PyTree: ...


def to_float(main: Array) -> Array:
    """Scales 8-bit pixels to [0, 1], and leaves floats unchanged."""
    return main / jnp.float32(255) if main.dtype == jnp.uint8 else main


class Classifier(nn.Module):
    """One classifier.

    Attributes:
        backbone: Called as `backbone(x, train=...)`; returns one row of features an image.
        num_classes: The number of logits.
        dropout: The rate before the last layer.
        side: The index of the side features to project and concatenate with the backbone's.
        columns: The start and the end of the slice of a vector that this view reads.
        dtype: The backbone's compute dtype.
        has_pretext_network: Whether the side features come from a network that is part of this one.
    """

    backbone: nn.Module
    num_classes: int
    dropout: float = 0.0
    side: int | None = None
    columns: tuple[int, int] | None = None
    dtype: str = "float32"
    has_pretext_network: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool, pretext: bool = False) -> tuple[Array, Array]:
        """Returns `[num_examples, num_classes]` logits and `[num_examples, width]` features.

        With `pretext`, they are the pretext network's, and the classes are its task's.
        """
        x = to_float(inputs.main)
        mean = self.variable("constants", "mean", jnp.zeros, x.shape[-1:]).value
        deviation = self.variable("constants", "deviation", jnp.ones, x.shape[-1:]).value
        x = (x - mean) / deviation
        if self.columns:
            x = x[:, slice(*self.columns)]
        x = x.astype(self.dtype)

        side = None if self.side is None else inputs.side_features[self.side]
        if self.has_pretext_network:
            square = pretext_tasks.pad_to_square(x)
            side = PretextCNN(name="pretext_backbone")(square, train).astype(jnp.float32)
            pretext_logits = nn.Dense(pretext_tasks.NUM_CLASSES, name="pretext_classifier")(side)
            if pretext:
                return pretext_logits, side

        x = self.backbone(x, train=train).reshape(len(x), -1).astype(jnp.float32)
        if side is not None:
            side = nn.LayerNorm(use_bias=False, use_scale=False)(side)
            x = jnp.concatenate(
                [x, nn.relu(nn.Dense(_PROJECTION_WIDTH, name="projection")(side))], axis=-1
            )

        shape = (x.shape[-1], self.num_classes)
        kernel = self.param("classifier_kernel", nn.initializers.normal(_HEAD_INIT_STD), shape)
        bias = self.param("classifier_bias", nn.initializers.zeros, shape[1:])
        dropout = nn.Dropout(self.dropout, deterministic=not train, name="head_dropout")
        if train:
            return dropout(x) @ kernel + bias, x
        # An MC pass has one mask for all images, so it can go into the much smaller weights.
        return x @ (dropout(jnp.ones((1, shape[0]))).T * kernel) + bias, x


def apply_deterministic(view: View, variables: Variables, inputs: Inputs) -> tuple[Array, Array]:
    """Returns a view's logits and features in inference mode, without dropout."""
    logits, features = view.apply(variables, inputs, train=False)
    return jnp.asarray(logits), jnp.asarray(features)


def init_classifier(view: View, key: Array, example: Inputs) -> Variables:
    """Returns random variables for inputs with the shape of `example`."""
    return dict(view.init(key, example, train=False))
