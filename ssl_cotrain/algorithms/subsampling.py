"""Seeded subsampling, which bounds the cost of pool-sized computations."""

import numpy as np


def subsample(indices: np.ndarray, max_count: int, seed: int) -> np.ndarray:
    """Returns at most `max_count` of `[num_examples]` indices, drawn uniformly and sorted."""
    return np.sort(np.random.default_rng([seed, len(indices)]).permutation(indices)[:max_count])


def shuffle_within_classes(labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns the indices that sort `[num_examples]` labels, with ties in a random order."""
    return np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))


def subsample_by_class(labels: np.ndarray, max_count: int, seed: int) -> np.ndarray:
    """Returns at most `max_count` sorted indices into `labels`, taken from the classes in turn."""
    order = shuffle_within_classes(labels, seed)
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(rank_in_class, kind="stable")[:max_count]])
