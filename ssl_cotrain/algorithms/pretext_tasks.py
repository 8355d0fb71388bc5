"""DSSCo-Training's pretext tasks: each transforms an HWC image in the way that a label in 0..3 names."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.augmentations import apply_separable_filter
from ssl_cotrain.algorithms.losses import Context

PretextTask = Callable[[Array, Array], Array]
NUM_CLASSES = 4
# From a shard's inputs, `[shard_size, num_views]` targets and `[shard_size]` counters, which rise
# by 1 from row to row and from step to step, to the inputs and the targets to train on.
TargetRule = Callable[[Array, Array, Array], tuple[Array, Array]]

_MAX_LEVEL = 255
_LINEAR_FILTER_TAPS = ((1,) * 5, (1,) * 3, (1, 4, 6, 4, 1))


def median_filter(image: Array, size: int = 5) -> Array:
    """The exact median of 8-bit levels, found bit by bit, because sorting is slow in XLA."""
    height, width, _ = image.shape
    padded = jnp.pad(jnp.round(image * _MAX_LEVEL), [(size // 2,) * 2] * 2 + [(0, 0)], mode="edge")
    window = jnp.stack(
        [padded[i : i + height, j : j + width] for i in range(size) for j in range(size)]
    )

    def try_bit(median: Array, bit: Array) -> tuple[Array, None]:
        count_above = jnp.float32(window >= median + bit).sum(0)
        return median + bit * (count_above > size * size // 2), None

    median, _ = lax.scan(try_bit, jnp.zeros_like(image), 2.0 ** jnp.arange(7, -1, -1))
    return median / _MAX_LEVEL


def pad_to_square(images: Array) -> Array:
    """Centers `[num_images, height, width, channels]` images in squares, repeating their edges."""
    if images.shape[1] == images.shape[2]:
        return images
    size = max(images.shape[1:3])
    padding = [((size - side) // 2, (size - side + 1) // 2) for side in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), *padding, (0, 0)], mode="edge")


def rotate_image(label: Array, image: Array) -> Array:
    """Rotates a square image by 0, 90, 180 or 270 degrees."""
    return lax.select_n(label, *(jnp.rot90(image, turns) for turns in range(NUM_CLASSES)))


def filter_image(label: Array, image: Array) -> Array:
    """Applies a 5x5 box, a 3x3 box, a 5x5 Gaussian or a 5x5 median filter."""
    linear = (apply_separable_filter(image, taps) for taps in _LINEAR_FILTER_TAPS)
    # Rounded like the median, which integer levels alone would otherwise identify.
    return jnp.round(lax.select_n(label, *linear, median_filter(image)) * _MAX_LEVEL) / _MAX_LEVEL


TASKS: dict[str, PretextTask] = {"filter": filter_image, "rotation": rotate_image}


def keep_targets(inputs: Array, targets: Array, counters: Array) -> tuple[Array, Array]:
    """The `TargetRule` of ordinary training, which changes nothing."""
    return inputs, targets


@dataclasses.dataclass(frozen=True)
class PretextTargets:
    """The `TargetRule` that transforms each image by `task`, and makes the label its target."""

    task: PretextTask

    def __call__(self, inputs: Array, targets: Array, counters: Array) -> tuple[Array, Array]:
        # Cycling makes the labels equally common. The order of the images is already random.
        labels = counters % NUM_CLASSES
        return jax.vmap(self.task)(labels, inputs), jnp.broadcast_to(labels[:, None], targets.shape)


@dataclasses.dataclass(frozen=True)
class JointPretextLoss:
    """The cross-entropy of each view's own pretext network on the pool batch.

    Attributes:
        tasks: The views take them in turn.
    """

    tasks: tuple[PretextTask, ...]

    def __call__(self, context: Context) -> Array:
        pool, total = context.pool, jnp.float32(0)
        labels = jax.random.randint(context.key, (len(pool.inputs),), 0, NUM_CLASSES)
        for view in range(len(pool.logits)):
            images = jax.vmap(self.tasks[view % len(self.tasks)])(
                labels, pad_to_square(pool.inputs)
            )
            logits, _ = pool.forward(view, images, pretext=True)
            total += optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return total
