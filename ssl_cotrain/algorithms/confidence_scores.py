"""Scores: from one chunk's evidence to a label and a score for each view and example.

Each returns two `[num_views, num_examples]` arrays. A score of minus infinity passes no gate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

REJECTED = -jnp.inf
LOG_EPSILON = 1e-12  # Keeps the logarithm of a probability finite.


class Evidence(NamedTuple):
    """The views' outputs on one chunk of pool examples.

    Attributes:
        probabilities: `[num_views, num_passes, num_examples, num_classes]`, one pass for each
            dropout mask. A criterion that asks for no passes gets one, without dropout.
        plain: `[num_views, num_examples, num_classes]`, without dropout.
        features: Each view's penultimate layer, `[num_examples, width]`.
        labelled_features: The same for the labeled examples, if the criterion asks for them.
        labels: The labeled examples' class indices, likewise.
    """

    probabilities: Array
    plain: Array
    features: tuple[Array, ...] = ()
    labelled_features: tuple[Array, ...] | None = None
    labels: Array | None = None


Score = Callable[[Evidence], tuple[Array, Array]]


def compute_entropy(probabilities: Array) -> Array:
    """Maps `[..., num_classes]` probabilities to their `[...]` entropy, in nats."""
    return -(probabilities * jnp.log(probabilities + LOG_EPSILON)).sum(-1)


def _get_top_class_samples(evidence: Evidence) -> tuple[Array, Array]:
    """Returns the class with the highest mean probability, and its probability in each pass."""
    chex.assert_rank(evidence.probabilities, 4)
    labels = evidence.probabilities.mean(1).argmax(-1)
    chosen = jnp.take_along_axis(evidence.probabilities, labels[:, None, :, None], axis=-1)
    return labels, chosen[..., 0]


def top_probability(evidence: Evidence) -> tuple[Array, Array]:
    """The highest softmax output (Bank et al., III-A)."""
    return evidence.plain.argmax(-1), evidence.plain.max(-1)


def ensemble_consensus(evidence: Evidence) -> tuple[Array, Array]:
    """The least confident view's probability, where all views agree (Bank et al., III-B)."""
    labels, top = top_probability(evidence)
    score = jnp.where((labels == labels[0]).all(0), top.min(0), REJECTED)
    return labels, jnp.broadcast_to(score, labels.shape)


def dropout_consensus(evidence: Evidence) -> tuple[Array, Array]:
    """The highest softmax output, where every pass votes for its class (Bank et al., III-C)."""
    labels, top = top_probability(evidence)
    is_unanimous = (evidence.probabilities.argmax(-1) == labels[:, None]).all(1)
    return labels, jnp.where(is_unanimous, top, REJECTED)


def mc_expectation(evidence: Evidence) -> tuple[Array, Array]:
    """The highest mean probability over the passes (Bank et al., III-D)."""
    mean = evidence.probabilities.mean(1)
    return mean.argmax(-1), mean.max(-1)


def credible_bound(evidence: Evidence, level: float = 0.95) -> tuple[Array, Array]:
    """The lower end of the two-sided Student-t interval of that mean (Bank et al., III-E)."""
    from scipy.special import stdtrit  # Slow to import, and only this score needs it.

    labels, samples = _get_top_class_samples(evidence)
    passes = samples.shape[1]
    half_width = float(stdtrit(passes - 1, (1 + level) / 2)) / passes**0.5
    return labels, samples.mean(1) - half_width * samples.std(1, ddof=1)


def low_variance_mean(evidence: Evidence, max_std: float = 0.05) -> tuple[Array, Array]:
    """The mean probability, where its deviation over the passes is small (Rizve et al., eq. 5)."""
    labels, samples = _get_top_class_samples(evidence)
    return labels, jnp.where(samples.std(1, ddof=1) <= max_std, samples.mean(1), REJECTED)


def top_two_margin(evidence: Evidence) -> tuple[Array, Array]:
    """The highest softmax output minus the second highest, in [0, 1] (Scheffer et al., 2001)."""
    top_two, _ = jax.lax.top_k(evidence.plain, 2)
    return evidence.plain.argmax(-1), top_two[..., 0] - top_two[..., 1]


def negative_entropy(evidence: Evidence) -> tuple[Array, Array]:
    """Minus the entropy of the softmax output, as a fraction of its maximum: in [−1, 0]."""
    max_entropy = math.log(evidence.plain.shape[-1])
    return evidence.plain.argmax(-1), -compute_entropy(evidence.plain) / max_entropy


def negative_mutual_information(evidence: Evidence) -> tuple[Array, Array]:
    """Minus BALD (Houlsby et al., 2011), as a fraction of the maximum entropy: in [−1, 0].

    BALD is the entropy of the mean over the dropout passes, minus the mean of their entropies.
    """
    mean = evidence.probabilities.mean(1)
    information = compute_entropy(mean) - compute_entropy(evidence.probabilities).mean(1)
    return mean.argmax(-1), -information / math.log(mean.shape[-1])
