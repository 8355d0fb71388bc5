"""Finds given labels that are likely to be wrong, by leave-one-out ridge regression."""

import numpy as np
import scipy.linalg

from ssl_cotrain.algorithms.labeled_set import NO_LABELS, LabeledSet
from ssl_cotrain.algorithms.subsampling import subsample
from ssl_cotrain.evaluation.view_descriptors import ViewColumns, compute_view_descriptors

_LABELS_PER_CHUNK = 2048
_POOL_EXAMPLES_PER_CLASS = 20
_MIN_POOL_EXAMPLES, _MAX_POOL_EXAMPLES = 1280, 4096
_RIDGE_PENALTY = 1.0
_MIN_WEIGHT = 1e-3
# A label is flagged if another class outscores it by this margin, and by more than is the case for
# this quantile of the pseudo-labels. The latter matters where the descriptors are weak.
_MIN_MARGIN = 0.25
_POOL_MARGIN_QUANTILE = 0.99


def compute_leave_one_out_scores(
    descriptors: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Predicts each example by a weighted ridge regression on all the others.

    Args:
        descriptors: `[num_examples, dim]` unit vectors.
        targets: `[num_examples, num_classes]`.
        weights: `[num_examples]`, above 0.

    Returns:
        `[num_examples, num_classes]` predictions.
    """
    gram = descriptors @ descriptors.T + 1  # The constant fits an intercept.
    gram[np.diag_indices_from(gram)] += _RIDGE_PENALTY / weights
    inverse = scipy.linalg.inv(gram, overwrite_a=True)
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def find_label_errors(
    values: np.ndarray,
    labeled: LabeledSet,
    pseudo_labeled: LabeledSet,
    confidence: np.ndarray,
    *,
    seed: int,
    view_columns: ViewColumns = (),
) -> LabeledSet:
    """Checks each given label against the pseudo-labels and the other given labels.

    Args:
        values: `[num_examples, ...]` images or vectors.
        labeled: The given labels.
        pseudo_labeled: The pool's rows and predicted classes.
        confidence: `[pool_size]` confidences of those predictions.
        seed: Seeds the subsampling of a large pool.
        view_columns: Each frozen backbone's `(start, stop)` in the vectors.

    Returns:
        The suspect rows with the class that each resembles, the most suspect first.
    """
    if not (len(labeled.indices) and len(pseudo_labeled.indices)):
        return NO_LABELS
    num_classes = 1 + max(labeled.labels.max(), pseudo_labeled.labels.max())
    size = np.clip(_POOL_EXAMPLES_PER_CLASS * num_classes, _MIN_POOL_EXAMPLES, _MAX_POOL_EXAMPLES)
    positions = subsample(np.arange(len(confidence)), int(size), seed)
    pool, pool_weights = pseudo_labeled.take(positions), confidence[positions] ** 2 + _MIN_WEIGHT

    order = np.random.default_rng(seed).permutation(len(labeled.indices))
    excess_margins, likely_labels = np.zeros(len(order)), np.zeros(len(order), np.int32)
    for chunk in np.array_split(order, -(-len(order) // _LABELS_PER_CHUNK)):
        indices = np.concatenate([labeled.indices[chunk], pool.indices])
        labels = np.concatenate([labeled.labels[chunk], pool.labels])
        targets = (labels[:, None] == np.arange(num_classes)).astype(np.float32)
        scores = compute_leave_one_out_scores(
            compute_view_descriptors(values[indices], view_columns),
            targets,
            np.concatenate([np.ones(len(chunk)), pool_weights]),
        )
        margins = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
        margins[targets.sum(axis=0)[labels] == 1] = 0  # Nothing else shows what its class is like.
        threshold = max(_MIN_MARGIN, np.quantile(margins[len(chunk) :], _POOL_MARGIN_QUANTILE))
        excess_margins[chunk] = margins[: len(chunk)] - threshold
        likely_labels[chunk] = scores[: len(chunk)].argmax(axis=1)
    suspects = np.argsort(-excess_margins, kind="stable")[: np.sum(excess_margins > 0)]
    return LabeledSet(labeled.indices[suspects], likely_labels[suspects])
