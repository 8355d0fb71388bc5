"""Certifies a confidence threshold by exact binomial tests in a fixed sequence.

This is Learn then Test (Angelopoulos et al., 2021) for the precision of the accepted predictions.
The thresholds are tested from high to low, and testing stops at the first failure, so no
correction for multiple tests is needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import ks_2samp, nbinom

from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.sampling import MIN_CHECKED_ROWS, SamplingDesign, order_proportionally

_SIGNIFICANCE = 0.05
# One failure ends the sequence, so a large sample starts with a test that tolerates a few errors.
_MAX_FIRST_TEST_ERRORS = 4
_MAX_FIRST_TEST_FRACTION = 0.5
_NON_RANDOM_SAMPLE_SIGNIFICANCE = 1e-6
# The sample sizes that are tried when the sample is too small. Few large steps keep the number of
# repeated audits low.
_MIN_GROWTH_FACTOR = 1.5
_GROWTH_FACTORS = np.geomspace(1, 10, 40)


class Certification(NamedTuple):
    """The outcome of `certify_precision`.

    Attributes:
        counted_row_count: The checked rows that form a proportional sample.
        threshold: The lowest certified confidence, or None.
        additional_indices: Without a threshold, the examples to check next.
        is_attainable: False if the error rate so far is too high for a larger sample to pass.
            `additional_indices` is then the whole unchecked population.
    """

    counted_row_count: int
    threshold: float | None
    additional_indices: np.ndarray
    is_attainable: bool = True


def compute_required_row_counts(error_counts: np.ndarray, precision: float) -> np.ndarray:
    """Returns the fewest rows that pass the one-sided binomial test with each number of errors."""
    # At most k errors in n rows means that error k + 1 comes after row n: a negative binomial event.
    correct_counts = nbinom.ppf(1 - _SIGNIFICANCE, error_counts + 1, 1 - precision)
    return (correct_counts + error_counts + 1).astype(np.int64)


def _choose_first_test(required_counts: np.ndarray, sample_size: int) -> int:
    """Returns the number of errors that the first test tolerates."""
    last_early_test = np.sum(required_counts <= _MAX_FIRST_TEST_FRACTION * sample_size) - 1
    return int(np.clip(last_early_test, 0, _MAX_FIRST_TEST_ERRORS))


def _test_in_sequence(
    sorted_confidence: np.ndarray, error_counts: np.ndarray, precision: float
) -> int:
    """Returns how many of the most confident rows are certified.

    The tests are at the smallest row count for each number of errors, and at the whole sample. They
    are chosen without looking at the answers. Tied rows are tested together.
    """
    sample_size = len(sorted_confidence)
    if not sample_size:
        return 0
    max_errors = int(sample_size * (1 - precision))
    required_counts = compute_required_row_counts(np.arange(max_errors + 1), precision)
    planned_counts = required_counts[_choose_first_test(required_counts, sample_size) :]
    planned_counts = np.append(planned_counts[planned_counts < sample_size], sample_size)
    thresholds = sorted_confidence[planned_counts - 1]
    row_counts = np.searchsorted(-sorted_confidence, -thresholds, side="right")
    passes = row_counts >= compute_required_row_counts(error_counts[row_counts - 1], precision)
    return int(row_counts[np.logical_and.accumulate(passes)].max(initial=0))


def _find_census_row_count(
    sorted_confidence: np.ndarray, error_counts: np.ndarray, precision: float
) -> int:
    """Like `_test_in_sequence`, where the whole population is checked and no test is needed."""
    row_counts = np.searchsorted(-sorted_confidence, -sorted_confidence, side="right")
    precisions = (row_counts - error_counts[row_counts - 1]) / row_counts
    return int(row_counts[precisions >= precision].max(initial=0))


def _estimate_sample_size(error_counts: np.ndarray, precision: float) -> int | None:
    """Returns a sample size whose first test passes if the error rates stay as they are."""
    required_counts = compute_required_row_counts(np.arange(_MAX_FIRST_TEST_ERRORS + 1), precision)
    sample_size, min_size = len(error_counts), int(required_counts[0])
    if sample_size < min_size and not error_counts.any():
        return min_size
    for size in np.ceil(max(_MIN_GROWTH_FACTOR * sample_size, min_size) * _GROWTH_FACTORS):
        tolerated_errors = _choose_first_test(required_counts, size)
        row_count = required_counts[tolerated_errors]
        observed_row_count = int(np.ceil(row_count / size * sample_size))
        error_rate = error_counts[observed_row_count - 1] / observed_row_count
        if error_rate * row_count <= tolerated_errors:
            return int(size)
    return min_size if sample_size < min_size else None


def _check_sample_is_random(confidence: np.ndarray, sample: np.ndarray) -> None:
    if len(sample) < MIN_CHECKED_ROWS:
        return
    kolmogorov_smirnov = ks_2samp(confidence[sample], confidence, method="asymp")
    if kolmogorov_smirnov.pvalue < _NON_RANDOM_SAMPLE_SIGNIFICANCE:
        raise UserError(
            "The checked rows are not a random sample: their confidences are distributed unlike "
            "the population's. Check the rows of review.csv in order."
        )


def certify_precision(
    design: SamplingDesign,
    confidence: np.ndarray,
    checked_indices: np.ndarray,
    is_correct: np.ndarray,
    listed_indices: np.ndarray,
    precision: float,
    is_eligible: np.ndarray | None = None,
) -> Certification:
    """Finds the lowest threshold whose precision is at least `precision`, with 95% confidence.

    A binomial test needs every example to be sampled with the same probability, and small strata
    are oversampled. Only the largest proportional subsample of the checked rows therefore counts.

    Args:
        design: The population's strata.
        confidence: `[population_size]` confidences.
        checked_indices: `[num_checked]` indices of a stratified random sample.
        is_correct: `[num_checked]` booleans.
        listed_indices: `[num_listed]` examples that are already drawn, checked or not.
        precision: In (0, 1).
        is_eligible: `[population_size]`, False where no confidence makes a prediction accepted.

    Returns:
        The threshold, or else the examples to check next.

    Raises:
        UserError: If the checked rows are evidently not a random sample.
    """
    is_checked, is_error = np.zeros((2, len(confidence)), bool)
    is_checked[checked_indices], is_error[checked_indices] = True, ~is_correct
    order = order_proportionally(design, checked_indices, listed_indices)
    sample = order[np.logical_and.accumulate(is_checked[order])]
    _check_sample_is_random(confidence, sample)

    is_eligible = np.ones(len(confidence), bool) if is_eligible is None else is_eligible
    sample = sample[is_eligible[sample]]
    sample = sample[np.argsort(-confidence[sample], kind="stable")]
    sorted_confidence, error_counts = confidence[sample], is_error[sample].cumsum()
    is_census = len(sample) == is_eligible.sum()
    count_certified_rows = _find_census_row_count if is_census else _test_in_sequence
    if row_count := count_certified_rows(sorted_confidence, error_counts, precision):
        # The certified rows are a random sample of everything above the next row's confidence.
        lower_bound = sorted_confidence[row_count:].max(initial=-np.inf)
        threshold = float(confidence[is_eligible & (confidence > lower_bound)].min())
        return Certification(len(sample), threshold, order[:0])

    sample_size = None if is_census else _estimate_sample_size(error_counts, precision)
    if sample_size is not None:
        order = order[: 1 + np.searchsorted(is_eligible[order].cumsum(), sample_size)]
    return Certification(len(sample), None, order[~is_checked[order]], sample_size is not None)
