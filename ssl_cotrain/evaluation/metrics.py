"""Accuracy, calibration and precision metrics."""

from typing import NamedTuple

import numpy as np

COVERAGES = np.linspace(0.02, 1, 50)


class ReliabilityBins(NamedTuple):
    """The non-empty bins of a reliability diagram. Each field is `[num_bins]`."""

    mean_confidence: np.ndarray
    accuracy: np.ndarray
    example_fraction: np.ndarray


def compute_mean(values: np.ndarray) -> float | None:
    """Returns the mean of `values`, or None if it is empty."""
    return float(values.mean()) if len(values) else None


def compute_reliability_bins(
    confidence: np.ndarray, is_correct: np.ndarray, num_bins: int = 15
) -> ReliabilityBins:
    """Groups predictions into confidence bins of equal width.

    Args:
        confidence: `[num_examples]` in [0, 1].
        is_correct: `[num_examples]` booleans.
        num_bins: The number of bins, including empty ones.

    Returns:
        The statistics of each non-empty bin.
    """
    bin_indices = np.minimum(confidence * num_bins, num_bins - 1).astype(int)
    counts = np.bincount(bin_indices)
    is_used = counts > 0
    return ReliabilityBins(
        np.bincount(bin_indices, confidence)[is_used] / counts[is_used],
        np.bincount(bin_indices, is_correct)[is_used] / counts[is_used],
        counts[is_used] / len(bin_indices),
    )


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Returns the expected calibration error (Guo et al., 2017) of `[num_examples]` predictions."""
    bins = compute_reliability_bins(confidence, is_correct)
    return float(bins.example_fraction @ np.abs(bins.mean_confidence - bins.accuracy))


def compute_precision_at_coverage(
    scores: np.ndarray, is_correct: np.ndarray, coverages: np.ndarray = COVERAGES
) -> np.ndarray:
    """Computes the precision of the top-scored examples at each coverage.

    Ties are interpolated, so the result does not depend on the order of the examples.

    Args:
        scores: `[num_examples]`; minus infinity marks a rejected example.
        is_correct: `[num_examples]` booleans.
        coverages: `[num_coverages]` fractions of the examples.

    Returns:
        `[num_coverages]` precisions; NaN where a coverage would include rejected examples.
    """
    _, tie_groups, group_sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    selected_counts = np.maximum(np.round(coverages * len(scores)), 1)
    correct_counts = np.interp(
        selected_counts,
        [0, *group_sizes.cumsum()],
        [0, *np.bincount(tie_groups, is_correct).cumsum()],
    )
    is_reachable = selected_counts <= (scores > -np.inf).sum()
    return np.where(is_reachable, correct_counts / selected_counts, np.nan)
