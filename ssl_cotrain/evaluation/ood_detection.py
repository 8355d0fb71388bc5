"""Out-of-distribution (OOD) detection: how unlike every class an example is.

The detector keeps a sample of the training examples as references, and marks each as an inlier or
not. It compares label-free descriptors, because training pulls OOD examples into the known classes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms import descriptors
from ssl_cotrain.algorithms.descriptors import Centering, l2_normalize
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.algorithms.neighbors import find_nearest_neighbors
from ssl_cotrain.algorithms.subsampling import subsample, subsample_by_class
from ssl_cotrain.evaluation.unlabeled_regions import find_unlabeled_regions

OOD_THRESHOLD = 0.5  # An example whose score exceeds this belongs to no class.
OOD_FALSE_POSITIVE_RATE = 0.03  # About this fraction of inliers does too.

_MAX_POOL_REFERENCES, _POOL_REFERENCES_PER_CLASS = 2048, 4
_MAX_LABELED_REFERENCES, _LABELED_REFERENCES_PER_CLASS = 512, 2
_CHUNK_SIZE = 4096
_MIN_EXAMPLES_FOR_THRESHOLD = 20
_MAX_DISTANCE = 2.0  # Between unit vectors, as 1 - cosine.
_MAX_SELF_DISTANCE = 2e-6

# The inliers grow from the labels through these fractions of the pool, nearest first. A cluster of
# OOD examples is therefore never its own reference, however dense it is.
_INLIER_FRACTIONS = (0.5, 0.65, 0.8)
_NUM_NEIGHBORS = 3
_SPREAD_QUANTILE = 0.75
_MAX_SPREADS = 3.3  # The threshold's distance above the median, in (that quantile - median).
# The threshold also exceeds this quantile of the labeled examples' distances, by this factor.
_LABELED_QUANTILE, _LABELED_MARGIN = 0.9, 1.15
# A wide class gets a higher threshold. OOD examples assigned to it hardly move this low quantile.
_CLASS_QUANTILE = 0.25
_MAX_RELATIVE_CLASS_OFFSET = 0.4  # Of the median distance.

_MIN_MISSING_LABELS = 5.5  # A sparse region counts if this many labels were expected in it.
_SPARSE_MARGIN = 1.5  # A sparse example's neighbors are this much farther than any label's.


class OodDetector(NamedTuple):
    """All that is needed to score one new example.

    Attributes:
        view_columns: `[num_views, 2]`, the `(start, stop)` of each part that is normalized alone.
        centering: Replaces that normalization for vectors of few dimensions.
        inliers: `[num_inliers, dim]` descriptors.
        outliers: `[num_outliers, dim]` descriptors from large regions that have no label.
        max_distances: `[num_inliers]`, the distance from each that scores `OOD_THRESHOLD`.
    """

    view_columns: np.ndarray
    centering: Centering
    inliers: np.ndarray
    outliers: np.ndarray
    max_distances: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays under the keys of the model file's format."""
        return {
            "view_columns": self.view_columns,
            "mean": np.asarray(self.centering.mean),
            "constant": np.asarray(self.centering.constant),
            "inliers": self.inliers,
            "outliers": self.outliers,
            "max_distances": self.max_distances,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "OodDetector":
        """Inverts `to_arrays`."""
        return cls(
            arrays["view_columns"],
            Centering(arrays["mean"], arrays["constant"]),
            arrays["inliers"],
            arrays["outliers"],
            arrays["max_distances"],
        )


def _read_vectors(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if values.ndim > 2:
        return descriptors.compute_gradient_histograms(values[indices])
    return np.asarray(values[indices], np.float32)


def _normalize_vectors(
    vectors: np.ndarray, view_columns: np.ndarray, centering: Centering
) -> np.ndarray:
    """Returns unit vectors. They are not centered, as what all inliers share identifies them best."""
    if vectors.shape[1] < descriptors.MIN_DIM_FOR_COSINE:
        return descriptors.center_and_normalize(centering, vectors)
    views = [l2_normalize(vectors[:, start:stop]) for start, stop in view_columns]
    return np.concatenate(views, axis=1) / np.float32(np.sqrt(len(views)))


def _average_nearest(distances: np.ndarray) -> np.ndarray:
    """Returns the mean of each row's smallest distances, without one that is the example itself."""
    count = min(_NUM_NEIGHBORS + 1, distances.shape[1])
    nearest = np.sort(np.partition(distances, count - 1, axis=1)[:, :count], axis=1)
    if count == 1:
        return nearest[:, 0]
    return np.where(nearest[:, :1] < _MAX_SELF_DISTANCE, nearest[:, 1:], nearest[:, :-1]).mean(1)


def _measure_distances(
    queries: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each query's distance from the references, and the indices of the nearest ones."""
    indices, cosines = find_nearest_neighbors(queries, references, _NUM_NEIGHBORS + 1)
    return _average_nearest(np.maximum(1 - cosines, 0)), indices


def _find_central_examples(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns, for each class, the index of the vector that is nearest to the class's mean."""
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.array([group[(vectors[group] @ vectors[group].mean(0)).argmax()] for group in groups])


def find_sparse_regions(distances: np.ndarray, is_labeled: np.ndarray) -> np.ndarray:
    """Finds a large part of the pool that is far more scattered than every labeled example.

    Args:
        distances: `[num_examples, num_examples]`.
        is_labeled: `[num_examples]`.

    Returns:
        A `[num_examples]` mask, which is empty unless that part is too large to have had no label
        by chance.
    """
    neighbor_distances = _average_nearest(distances)
    limit = _SPARSE_MARGIN * neighbor_distances[is_labeled].max() + _MAX_SELF_DISTANCE
    is_sparse = neighbor_distances > limit
    return is_sparse & (is_sparse.mean() * is_labeled.sum() > _MIN_MISSING_LABELS)


def _compute_class_offsets(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns, for each example, by how much its class's `[num_examples]` distances exceed the pool's."""
    offsets = np.zeros_like(distances)
    for label in np.unique(labels):
        offsets[labels == label] = np.quantile(distances[labels == label], _CLASS_QUANTILE)
    baseline = np.quantile(distances, _CLASS_QUANTILE)
    return np.clip(offsets - baseline, 0, _MAX_RELATIVE_CLASS_OFFSET * np.median(distances))


def _grow_inliers(
    distances: np.ndarray, labels: np.ndarray, is_seed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `[num_examples]` inlier mask, and the largest normal distance from each example."""
    if len(distances) < _MIN_EXAMPLES_FOR_THRESHOLD:
        return np.ones_like(is_seed), np.full(len(distances), _MAX_DISTANCE)
    inlier_distances = distances[:, is_seed].min(1)
    excess = inlier_distances - _compute_class_offsets(inlier_distances, labels)
    for fraction in _INLIER_FRACTIONS:
        is_inlier = is_seed | (excess <= np.quantile(excess, fraction))
        inlier_distances = _average_nearest(distances[:, is_inlier])
        offsets = _compute_class_offsets(inlier_distances, labels)
        excess = inlier_distances - offsets
    # Duplicates have distances near 0, which say nothing about new examples.
    distinct = excess[inlier_distances > _MAX_SELF_DISTANCE]
    if not len(distinct):
        return is_inlier, np.full(len(distances), _MAX_SELF_DISTANCE)
    median, upper = np.quantile(distinct, [0.5, _SPREAD_QUANTILE])
    seed_excess = np.quantile(excess[is_seed], _LABELED_QUANTILE, method="lower")
    max_excess = max(median + _MAX_SPREADS * (upper - median), _LABELED_MARGIN * seed_excess)
    return is_inlier | (excess < max_excess), max_excess + offsets


def _assign_nearest_labels(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each vector's nearest label, where the first `len(labels)` vectors are labeled."""
    centered = l2_normalize(vectors - vectors.mean(0))
    nearest = (centered[len(labels) :] @ centered[: len(labels)].T).argmax(1)
    return np.concatenate([labels, labels[nearest]])


def fit_ood_detector(
    values: np.ndarray,
    labeled: LabeledSet,
    pool_indices: np.ndarray,
    predicted_labels: np.ndarray | None = None,
    *,
    seed: int,
    view_columns: tuple[tuple[int, int], ...] = (),
) -> OodDetector:
    """Chooses the references and the threshold.

    Args:
        values: `[num_examples, height, width, channels]` images or `[num_examples, dim]` vectors.
        labeled: The given labels. With none, each predicted class's central example stands in.
        pool_indices: `[pool_size]` indices into `values`.
        predicted_labels: `[pool_size]` classes, required if there are no labels. By default each
            example takes its nearest label, so that the detector does not depend on training.
        seed: Seeds the subsampling.
        view_columns: Each frozen backbone's `(start, stop)` in the vectors, if there are several.

    Returns:
        The detector. Its size does not grow with the pool.
    """
    num_classes = len(np.unique(labeled.labels if predicted_labels is None else predicted_labels))
    max_labeled = max(_MAX_LABELED_REFERENCES, _LABELED_REFERENCES_PER_CLASS * num_classes)
    max_pool = max(_MAX_POOL_REFERENCES, _POOL_REFERENCES_PER_CLASS * num_classes)
    max_labeled += max(max_pool - len(pool_indices), 0)
    labeled = labeled.take(subsample_by_class(labeled.labels, max_labeled, seed))
    positions = subsample(np.arange(len(pool_indices)), max_pool, seed)
    vectors = _read_vectors(values, np.concatenate([labeled.indices, pool_indices[positions]]))
    is_seed = np.arange(len(vectors)) < len(labeled.labels)

    columns = np.array(view_columns or [(0, vectors.shape[1])], np.int32)
    centering = descriptors.fit_centering(vectors)
    vectors = _normalize_vectors(vectors, columns, centering)
    if predicted_labels is None:
        labels = _assign_nearest_labels(vectors, labeled.labels)
    else:
        labels = np.concatenate([labeled.labels, predicted_labels[positions]])
    distances = np.maximum(1 - vectors @ vectors.T, 0)
    if is_seed.any():
        is_outlier = find_unlabeled_regions(vectors, labeled.labels)
        is_outlier |= find_sparse_regions(distances, is_seed)
    else:
        is_outlier = np.zeros_like(is_seed)
        is_seed[_find_central_examples(vectors, labels)] = True
    candidates = np.flatnonzero(~is_outlier)
    is_inlier, max_distances = _grow_inliers(
        distances[np.ix_(candidates, candidates)], labels[candidates], is_seed[candidates]
    )
    inliers, outliers = vectors[candidates[is_inlier]], vectors[is_outlier]
    return OodDetector(
        columns, centering, inliers, outliers, max_distances[is_inlier].astype(np.float32)
    )


def compute_ood_scores(
    detector: OodDetector, values: np.ndarray, indices: np.ndarray | None = None
) -> np.ndarray:
    """Scores each example on its own, by its distance from the inliers.

    Args:
        detector: From `fit_ood_detector`.
        values: Images or vectors like those that it was fitted to.
        indices: `[num_examples]` indices into `values`; all by default.

    Returns:
        `[num_examples]` scores in [0, 1]. An example exceeds `OOD_THRESHOLD` if it is farther from
        the inliers than their `max_distances`, or than from the outliers.
    """
    indices = np.arange(len(values)) if indices is None else indices
    scores = np.zeros(len(indices), np.float32)
    for start in range(0, len(indices), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        vectors = _read_vectors(values, indices[chunk])
        queries = _normalize_vectors(vectors, detector.view_columns, detector.centering)
        distances, neighbors = _measure_distances(queries, detector.inliers)
        limits = detector.max_distances[neighbors].mean(1)
        if len(detector.outliers):
            outlier_distances, _ = _measure_distances(queries, detector.outliers)
            limits = np.minimum(limits, outlier_distances)
        scores[chunk] = distances**2 / (distances**2 + limits**2 + 1e-20)
    return scores
