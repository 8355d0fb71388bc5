"""Label propagation on label-free descriptors, which pseudo-labels the pool before training."""

from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms import gaussian_mixture, neighbors
from ssl_cotrain.algorithms.descriptors import compute_descriptors
from ssl_cotrain.algorithms.labeled_set import NO_LABELS, LabeledSet
from ssl_cotrain.algorithms.subsampling import subsample

_MAX_SCORE_MATRIX_SIZE = 2**22  # num_nodes × num_classes.
_MIN_NODES_PER_CLASS = 4
_MAX_LABELS_PER_CLASS = 30  # With more, a network is more accurate without propagated labels.
_MIN_ACCURACY_ON_PIXELS = 0.6  # Below it, gradient histograms do not separate the classes.
_NUM_FOLDS = 5
_MAX_CROSS_VALIDATION_IMAGES = 3000
_STABILITY_PSEUDO_COUNT = 40  # The weight of the folds' agreement, in held-out labels.
# Poisson learning is chosen if log(cut ratio) + weight × accuracy gain exceeds the margin.
_ACCURACY_GAIN_WEIGHT = 2
_POISSON_MARGIN = 0.4
_CUT_EPSILON = 1e-3


class PropagatedLabels(NamedTuple):
    """The result of `propagate_labels`.

    Attributes:
        labeled: The selected pool examples and their propagated labels.
        accuracy: The cross-validated accuracy of all propagated labels, if it can be estimated.
    """

    labeled: LabeledSet = NO_LABELS
    accuracy: float | None = None


class _Propagator:
    """Two propagation methods over `vectors`, whose first `len(labels)` rows are labeled."""

    def __init__(self, vectors: np.ndarray, labels: np.ndarray) -> None:
        self.projection = gaussian_mixture.fit_pca(vectors)
        self.graph = neighbors.build_neighbor_graph(vectors)
        self.targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]

    def compute_scores(self, labeled_indices: np.ndarray) -> np.ndarray:
        """Returns `[2, num_vectors, num_classes]` scores: Gaussian mixture, Poisson learning."""
        targets = self.targets[labeled_indices]
        potentials = neighbors.solve_poisson(self.graph, labeled_indices, targets)
        ridge_scores = gaussian_mixture.compute_ridge_scores(
            self.projection.vectors, labeled_indices, targets
        )
        scale = ridge_scores.std() / (potentials[len(self.targets) :].std() + 1e-12)
        mixture_scores = gaussian_mixture.fit_gaussian_mixture(
            self.projection, labeled_indices, targets, (ridge_scores + scale * potentials) / 2
        )
        return np.stack([mixture_scores, potentials])


def _cross_validate(propagator: _Propagator, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Holds out each label once, except the only label of a class.

    Returns:
        `[2, num_held_out]` whether each method predicted the label, and
        `[num_folds, 2, num_vectors]` each fold's predictions.
    """
    indices = np.argsort(labels, kind="stable")
    indices = indices[np.bincount(labels)[labels[indices]] > 1]
    is_correct, predictions = [np.zeros((2, 0), bool)], []
    for fold in range(min(_NUM_FOLDS, len(indices))):
        held_out = indices[fold::_NUM_FOLDS]
        scores = propagator.compute_scores(np.setdiff1d(np.arange(len(labels)), held_out))
        predictions.append(scores.argmax(-1))
        is_correct.append(predictions[-1][:, held_out] == labels[held_out])
    return np.concatenate(is_correct, axis=1), np.array(predictions)


def _estimate_accuracy(is_correct: np.ndarray, is_stable: np.ndarray) -> float:
    """Shrinks the noisy held-out accuracy toward the squared agreement between the folds."""
    prior_correct_count = _STABILITY_PSEUDO_COUNT * is_stable.mean() ** 2
    total_count = len(is_correct) + _STABILITY_PSEUDO_COUNT + 1
    return float((is_correct.sum() + prior_correct_count + 0.5) / total_count)


def propagate_labels(
    values: np.ndarray,
    labeled: LabeledSet,
    pool_indices: np.ndarray,
    *,
    fraction: float,
    max_images: int,
    seed: int,
) -> PropagatedLabels:
    """Propagates the labels to the pool, unless that is unlikely to help a network.

    A Gaussian mixture suits overlapping classes, and Poisson learning suits thin, curved ones.
    The latter is chosen by a much smaller graph cut and a higher cross-validated accuracy.

    Args:
        values: `[num_examples, height, width, channels]` images or `[num_examples, dim]` vectors.
        labeled: The labeled examples.
        pool_indices: `[pool_size]` indices into `values`.
        fraction: The fraction of each predicted class to select, by margin. 0 selects none.
        max_images: The maximum number of pool examples in the graph.
        seed: Seeds the subsampling.

    Returns:
        The selected pseudo-labels, which may be empty, and their estimated accuracy.
    """
    labels = labeled.labels
    num_classes, num_labels = labels.max() + 1, len(labels)
    max_nodes = min(max_images, _MAX_SCORE_MATRIX_SIZE // num_classes)
    if (
        not fraction
        or len(pool_indices) < num_classes
        or num_labels > _MAX_LABELS_PER_CLASS * num_classes
        or max_nodes < _MIN_NODES_PER_CLASS * num_classes
    ):
        return PropagatedLabels()
    pool_sample = subsample(pool_indices, max_nodes, seed)
    vectors = compute_descriptors(values[np.concatenate([labeled.indices, pool_sample])])
    labeled_nodes = np.arange(num_labels)
    pool_nodes = subsample(np.arange(len(pool_sample)), _MAX_CROSS_VALIDATION_IMAGES, seed)
    validation_nodes = np.concatenate([labeled_nodes, num_labels + pool_nodes])
    propagator = _Propagator(vectors[validation_nodes], labels)
    is_correct, fold_predictions = _cross_validate(propagator, labels)
    accuracies = (is_correct.sum(1) + 0.5) / (is_correct.shape[1] + 1)
    if values.ndim > 2 and is_correct.size and accuracies.max() < _MIN_ACCURACY_ON_PIXELS:
        return PropagatedLabels(accuracy=float(accuracies.max()))

    if len(validation_nodes) < len(vectors):
        propagator = _Propagator(vectors, labels)
    method_scores = propagator.compute_scores(labeled_nodes)
    mixture_cut, poisson_cut = (
        neighbors.compute_cut_fraction(propagator.graph, scores.argmax(1)) + _CUT_EPSILON
        for scores in method_scores
    )
    mixture_accuracy, poisson_accuracy = accuracies
    accuracy_gain = _ACCURACY_GAIN_WEIGHT * (poisson_accuracy - mixture_accuracy)
    method_index = 1 if np.log(mixture_cut / poisson_cut) + accuracy_gain > _POISSON_MARGIN else 0
    scores = method_scores[method_index]
    pool_scores = scores[num_labels:]
    selected = LabeledSet(pool_sample, pool_scores.argmax(1)).take(
        select_by_margin(pool_scores, fraction)
    )
    if not is_correct.size:
        return PropagatedLabels(selected)
    is_stable = fold_predictions[:, method_index] == scores[validation_nodes].argmax(1)
    return PropagatedLabels(selected, _estimate_accuracy(is_correct[method_index], is_stable))


def select_by_margin(scores: np.ndarray, fraction: float) -> np.ndarray:
    """Selects, in each predicted class, the rows whose top two scores differ most.

    Args:
        scores: `[num_examples, num_classes]`.
        fraction: The fraction of each class to select. Rows with tied top scores do not count.

    Returns:
        Sorted row indices.
    """
    top_scores, second_scores = np.sort(scores, axis=1)[:, :-3:-1].T
    order = np.argsort(second_scores - top_scores, kind="stable")
    order = order[top_scores[order] > second_scores[order]]
    labels = scores.argmax(1)[order]
    groups = (order[labels == label] for label in range(scores.shape[1]))
    return np.sort(np.concatenate([group[: round(fraction * len(group))] for group in groups]))
