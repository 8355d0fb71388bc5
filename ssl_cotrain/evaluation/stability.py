"""Estimates a network's accuracy without labels, from the stability of its predictions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.algorithms.augmentations import STANDARD_DISTORTION
from ssl_cotrain.algorithms.subsampling import subsample
from ssl_cotrain.models.classifier import Inputs, Variables, to_float
from ssl_cotrain.training.inference import Predictor, predict_and_score
from ssl_cotrain.training.state import take_rows

_MAX_EXAMPLES = 1000
_MAX_VALUES = 2**23  # Bounds the sample's pixels, and its probabilities.
# Below this stability, much of what is stable is a consistent error. The value and the cubic curve
# are fitted to runs on Fashion-MNIST, CIFAR-10 and CIFAR-100 with at most 10 labels a class.
_MIN_UNBIASED_STABILITY = 0.78


@jax.jit
def _distort_images(images: Array) -> Array:
    keys = jax.random.split(jax.random.key(0), len(images))
    distorted = jax.vmap(STANDARD_DISTORTION)(keys, to_float(images))
    # The same dtype as the stored images reuses the compiled predictor.
    return jnp.round(255 * distorted).astype(jnp.uint8)


def compute_stability(
    predictor: Predictor, variables: tuple[Variables, ...], inputs: Inputs, indices: np.ndarray
) -> float:
    """Returns the mean probability that an image's predicted class keeps under distortion.

    Self-training makes a network confident on the pool whether or not it is correct, but its
    errors are less stable than its correct predictions, so this is closer to its accuracy.

    Args:
        predictor: The networks, and how they predict.
        variables: Each view's.
        inputs: uint8 images on the host.
        indices: `[num_examples]` rows of `inputs`, at least one. A fixed sample of them is used.

    Returns:
        The stability, in [0, 1].
    """
    values_per_example = max(inputs.main[0].size, predictor.views[0].num_classes)
    max_count = max(min(_MAX_EXAMPLES, _MAX_VALUES // values_per_example), 1)
    clean = take_rows(inputs, subsample(indices, max_count, 0))
    distorted = clean._replace(main=np.asarray(_distort_images(clean.main)))
    extras = frozenset({"probabilities"})
    labels = predict_and_score(predictor, variables, clean, extras=extras).labels
    probabilities = predict_and_score(predictor, variables, distorted, extras=extras).probabilities
    return float(probabilities[np.arange(len(labels)), labels].mean())


def convert_to_accuracy(stability: float) -> float:
    """Returns the accuracy to expect of a network with that `stability`."""
    return stability * min(stability / _MIN_UNBIASED_STABILITY, 1) ** 2
