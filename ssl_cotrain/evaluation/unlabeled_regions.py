"""Finds the parts of the pool that the labels do not cover, such as classes that nobody named."""

import numpy as np
import scipy.linalg
import scipy.special

from ssl_cotrain.algorithms.descriptors import l2_normalize
from ssl_cotrain.algorithms.neighbors import build_neighbor_graph

_CONTINUATION_PROBABILITY = 0.98  # Of the random walk, in each step.
_MIN_DEGREE = 1e-3
_SIGNIFICANCE_LEVEL = 0.01
_MAX_LABELED_QUANTILE = 0.15  # Bounds the fraction of the known classes that is flagged.
_MIN_EXCESS_FRACTION = 0.2  # Smaller regions are left to the distance from the inliers.


def compute_label_density(vectors: np.ndarray, num_labels: int) -> np.ndarray:
    """Runs a random walk from each label over the neighbor graph (personalized PageRank).

    Args:
        vectors: `[num_examples, dim]`, whose first `num_labels` rows are labeled.
        num_labels: The number of labels.

    Returns:
        `[num_examples, num_labels]` visit rates divided by the degree. A label's rate at its own
        row is 0, so that the labeled rows are scored like the pool's.
    """
    weights = build_neighbor_graph(l2_normalize(vectors - vectors.mean(0))).toarray()
    system = np.diag(weights.sum(1) + _MIN_DEGREE) - _CONTINUATION_PROBABILITY * weights
    sources = np.eye(len(vectors), num_labels, dtype=system.dtype)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(system), sources) * (1 - sources)


def find_unlabeled_regions(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tests whether more of the pool has a low label density than the labels themselves do.

    If each class's labels are drawn like its pool examples, the two have the same distribution of
    density. The test compares ranks only, so it holds for any number of labels and any geometry.

    Args:
        vectors: `[num_examples, dim]`, whose first `len(labels)` rows are labeled.
        labels: `[num_labels]` class indices, at least one.

    Returns:
        A `[num_examples]` mask, which is empty unless the regions are large and significant.
    """
    num_labels, pool_size = len(labels), len(vectors) - len(labels)
    is_unlabeled = np.zeros(len(vectors), bool)
    if not pool_size:
        return is_unlabeled
    density = compute_label_density(vectors, num_labels)
    labeled_density, pool_density = np.split(density.sum(1), [num_labels])
    ranks = np.arange(int(_MAX_LABELED_QUANTILE * num_labels) + 1)
    is_below = pool_density[:, None] < np.sort(labeled_density)[ranks]

    # Each class counts by its labels, because a large class with few labels has a low density too.
    _, classes, label_counts = np.unique(labels, return_inverse=True, return_counts=True)
    class_means = np.eye(len(label_counts), dtype=np.float32)[classes] / label_counts
    predictions = (density[num_labels:] @ class_means).argmax(1)
    weights = label_counts[predictions] / np.bincount(predictions)[predictions] / num_labels
    fractions = (pool_size * (weights @ is_below) + ranks) / len(vectors)
    p_values = scipy.special.bdtr(ranks, num_labels, fractions)

    excess = is_below.mean(0) - (ranks + 1) / (num_labels + 1)
    if p_values.min() < _SIGNIFICANCE_LEVEL and excess.max() > _MIN_EXCESS_FRACTION:
        is_unlabeled[num_labels:] = is_below[:, excess.argmax()]
    return is_unlabeled
