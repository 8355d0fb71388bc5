"""Stratified sampling, and the accuracy estimate of a stratified sample."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

MIN_CHECKED_ROWS = 5
_TAIL_PROBABILITY = 0.025  # On each side of a 95% interval.


class SamplingDesign(NamedTuple):
    """A seeded random order of each stratum. A sample takes a prefix of each order.

    Attributes:
        strata: `[population_size]` stratum indices.
        ranks: `[population_size]` positions within the stratum's order.
        sizes: `[num_strata]` stratum sizes.
        offsets: `[num_strata]` uniform in [0, 1). They round each stratum's sample size at random,
            so that a proportional sample includes every example with the same probability.
    """

    strata: np.ndarray
    ranks: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray


def _rank_within_strata(strata: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    order = np.lexsort((keys, strata))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - (sizes.cumsum() - sizes)[strata[order]]
    return ranks


def build_sampling_design(labels: np.ndarray, seed: int) -> SamplingDesign:
    """Stratifies a population by its `[population_size]` predicted labels."""
    rng = np.random.default_rng(seed)
    _, strata, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ranks = _rank_within_strata(strata, sizes, np.argsort(rng.permutation(len(labels))))
    return SamplingDesign(strata, ranks, sizes, rng.random(len(sizes)))


def _compute_sampling_rates(design: SamplingDesign, ranks: np.ndarray) -> np.ndarray:
    """Returns the rate at which each example enters a proportional sample."""
    return (ranks + design.offsets[design.strata]) / design.sizes[design.strata]


def draw_stratified_sample(design: SamplingDesign, size: int) -> np.ndarray:
    """Samples each stratum in proportion to its size, with at least `MIN_CHECKED_ROWS` from each.

    Args:
        design: From `build_sampling_design`.
        size: The sample size, unless the strata's minimums add up to more.

    Returns:
        `[sample_size]` indices. The strata are interleaved, so every prefix is a stratified sample.
    """
    is_required = design.ranks < MIN_CHECKED_ROWS
    rates = _compute_sampling_rates(design, design.ranks)
    priority = np.where(is_required, design.ranks - MIN_CHECKED_ROWS, rates)
    return np.argsort(priority, kind="stable")[: max(size, is_required.sum())]


def is_drawn_by_design(design: SamplingDesign, indices: np.ndarray) -> np.ndarray:
    """Returns which of the distinct `[sample_size]` indices form a prefix of their stratum's order."""
    strata, ranks = design.strata[indices], design.ranks[indices]
    counts = np.bincount(strata, minlength=len(design.sizes))
    return _rank_within_strata(strata, counts, ranks) == ranks


def order_proportionally(
    design: SamplingDesign, checked_indices: np.ndarray, listed_indices: np.ndarray
) -> np.ndarray:
    """Orders the population so that every prefix is a proportional stratified sample.

    The order does not depend on the answers, or on how a table's rows were sorted.

    Args:
        design: From `build_sampling_design`.
        checked_indices: `[num_checked]` examples that come first within their strata.
        listed_indices: `[num_listed]` examples that come next, unless they are checked.

    Returns:
        `[population_size]` indices.
    """
    tiers = np.full(len(design.ranks), 2)
    tiers[listed_indices], tiers[checked_indices] = 1, 0
    ranks = _rank_within_strata(design.strata, design.sizes, tiers * len(tiers) + design.ranks)
    return np.argsort(_compute_sampling_rates(design, ranks), kind="stable")


class AccuracyEstimate(NamedTuple):
    """An accuracy with its 95% interval. Both are None if too few rows were checked."""

    checked_count: int
    accuracy: float | None = None
    interval: tuple[float, float] | None = None


def estimate_stratified_accuracy(
    strata: np.ndarray, checked_indices: np.ndarray, is_correct: np.ndarray
) -> AccuracyEstimate:
    """Estimates a population's accuracy, weighting each stratum by its size.

    The interval is Clopper-Pearson at Kish's effective sample size. It is widened by the whole
    fraction of the population that lies in strata with no checked row.

    Args:
        strata: `[population_size]` stratum names.
        checked_indices: `[num_checked]` indices into the population.
        is_correct: `[num_checked]` booleans.

    Returns:
        The estimate.
    """
    checked_count = len(checked_indices)
    if checked_count < min(MIN_CHECKED_ROWS, max(len(strata), 1)):
        return AccuracyEstimate(checked_count)
    _, groups, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    counts = np.bincount(groups[checked_indices], minlength=len(sizes))
    weights = (sizes / np.maximum(counts, 1))[groups[checked_indices]]
    accuracy = float(np.clip(weights @ is_correct / weights.sum(), 0, 1))
    if checked_count == len(strata):
        return AccuracyEstimate(checked_count, accuracy, (accuracy, accuracy))
    effective_size = weights.sum() ** 2 / (weights @ weights)
    successes, failures = accuracy * effective_size, (1 - accuracy) * effective_size
    lower = betaincinv(successes, failures + 1, _TAIL_PROBABILITY) if is_correct.any() else 0
    upper = 1 if is_correct.all() else betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY)
    sampled_fraction = sizes[counts > 0].sum() / len(strata)
    interval = (sampled_fraction * lower, sampled_fraction * upper + 1 - sampled_fraction)
    return AccuracyEstimate(checked_count, accuracy, (float(interval[0]), float(interval[1])))
