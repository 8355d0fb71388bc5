"""Chooses the images to label next, by uncertainty herding (Bae et al., 2025)."""

import numpy as np

from ssl_cotrain.algorithms.subsampling import subsample
from ssl_cotrain.evaluation.view_descriptors import ViewColumns, compute_view_descriptors

_MAX_CANDIDATES = 2048
_MAX_SEEN_EXAMPLES = 4096
_MIN_UNCERTAINTY = 1e-4  # Coverage still decides where the model is certain of everything.
_BANDWIDTH_FACTOR = 2.0  # Times the median squared distance to the nearest seen example.
_MIN_BANDWIDTH = 1e-6


def suggest_queries(
    values: np.ndarray,
    candidate_indices: np.ndarray,
    uncertainty: np.ndarray,
    seen_indices: np.ndarray,
    *,
    count: int,
    seed: int,
    view_columns: ViewColumns = (),
) -> np.ndarray:
    """Chooses examples that are near many uncertain ones, and far from those already seen.

    Args:
        values: `[num_examples, ...]` images or vectors.
        candidate_indices: `[num_candidates]` rows that may be suggested.
        uncertainty: `[num_candidates]` in [0, 1].
        seen_indices: `[num_seen]` rows that a person has labeled or rejected.
        count: The maximum number of suggestions.
        seed: Seeds the subsampling of a large pool.
        view_columns: Each frozen backbone's `(start, stop)` in the vectors.

    Returns:
        `[num_suggestions]` positions in `candidate_indices`, the most useful first.
    """
    count = min(count, len(candidate_indices))
    if not count:
        return np.zeros(0, int)
    positions, weights = _sample_by_priority(
        np.maximum(uncertainty, _MIN_UNCERTAINTY), max(_MAX_CANDIDATES, count), seed
    )
    seen_indices = subsample(seen_indices, _MAX_SEEN_EXAMPLES, seed)
    indices = np.concatenate([candidate_indices[positions], seen_indices])
    descriptors = compute_view_descriptors(values[indices], view_columns)
    candidates, seen = np.split(descriptors, [len(positions)])

    # With few seen examples, random candidates stand in for those that will soon be labeled.
    stand_ins = subsample(np.arange(len(candidates)), max(count - len(seen), 0), seed)
    distances = _compute_squared_distances(candidates, candidates)
    seen_distances = _compute_squared_distances(candidates, seen).min(axis=1, initial=np.inf)
    nearest = np.minimum(seen_distances, distances[:, stand_ins].min(axis=1, initial=np.inf))
    bandwidth = max(_BANDWIDTH_FACTOR * float(np.median(nearest)), _MIN_BANDWIDTH)
    kernel, coverage = np.exp(-distances / bandwidth), np.exp(-seen_distances / bandwidth)
    return positions[maximize_coverage(kernel, coverage, weights.astype(np.float32), count)]


def _sample_by_priority(weights: np.ndarray, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns positions that favor large weights, and new weights that keep sums unbiased."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    order = np.argsort(-priorities)
    positions = np.sort(order[:size])
    return positions, np.maximum(weights[positions], priorities[order[size]])


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(2 - 2 * (first @ second.T), 0)


def maximize_coverage(
    kernel: np.ndarray, coverage: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Greedily maximizes the weighted sum of each example's similarity to its nearest chosen one.

    Args:
        kernel: `[num_examples, num_examples]` symmetric similarities.
        coverage: `[num_examples]`, each one's similarity to the nearest example chosen earlier.
        weights: `[num_examples]`.
        count: How many to choose, at most `num_examples`.

    Returns:
        `[count]` distinct indices.
    """
    chosen: list[int] = []
    buffer = np.empty_like(kernel)
    for _ in range(count):
        totals = np.maximum(kernel, coverage, out=buffer) @ weights
        totals[chosen] = -np.inf
        chosen.append(int(totals.argmax()))
        coverage = np.maximum(coverage, kernel[chosen[-1]])
    return np.array(chosen, int)
