import numpy as np
import pytest
from scipy.stats import binom

from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.certification import certify_precision, compute_required_row_counts
from ssl_cotrain.evaluation.sampling import build_sampling_design, draw_stratified_sample

CONFIDENCE = np.random.default_rng(0).random(2000)
ONE_STRATUM = np.zeros(2000, int)


def certify_sample(
    is_correct, size, precision=0.95, strata=ONE_STRATUM, confidence=CONFIDENCE, seed=0
):
    design = build_sampling_design(strata, seed)
    sample = draw_stratified_sample(design, size)
    return certify_precision(design, confidence, sample, is_correct[sample], sample, precision)


def measure_violation_rate(is_correct, precision, strata=ONE_STRATUM):
    outcomes = [
        certify_sample(is_correct, 100, precision, strata, seed=seed) for seed in range(200)
    ]
    return np.mean(
        [
            outcome.threshold is not None
            and is_correct[outcome.threshold <= CONFIDENCE].mean() < precision
            for outcome in outcomes
        ]
    )


def test_59_correct_rows_certify_95_percent():
    assert certify_sample(np.ones(2000, bool), 59).threshold == CONFIDENCE.min()


def test_58_correct_rows_need_one_more():
    outcome = certify_sample(np.ones(2000, bool), 58)
    assert (outcome.threshold, len(outcome.additional_indices)) == (None, 1)


def test_threshold_excludes_the_unconfident_errors():
    threshold = certify_sample(CONFIDENCE > 0.3, 400).threshold
    assert 0.26 < threshold < 0.4


def test_a_large_sample_tolerates_a_confident_error():
    is_correct = CONFIDENCE < 0.995
    assert certify_sample(is_correct, 600).threshold == CONFIDENCE.min()


def test_guarantee_holds_just_below_the_precision():
    is_correct = np.random.default_rng(1).permutation(2000) >= 220
    assert measure_violation_rate(is_correct, 0.9) <= 0.06


def test_oversampled_correct_classes_do_not_hide_a_large_wrong_one():
    strata = np.repeat(range(17), [1840] + [10] * 16)
    is_correct = (strata > 0) | (np.arange(2000) % 6 > 0)
    assert measure_violation_rate(is_correct, 0.9, strata) <= 0.05


def test_an_unchecked_class_prevents_certification():
    design, checked = build_sampling_design(np.arange(2000) // 1000, 0), np.arange(200)
    outcome = certify_precision(design, CONFIDENCE, checked, np.ones(200, bool), checked, 0.95)
    assert outcome.threshold is None
    assert (outcome.additional_indices >= 1000).all()


def test_checking_the_additional_rows_certifies():
    design = build_sampling_design(np.repeat(range(6), [1500] + [100] * 5), 0)
    sample = draw_stratified_sample(design, 30)
    for _ in range(2):
        outcome = certify_precision(
            design, CONFIDENCE, sample, np.ones(len(sample), bool), sample, 0.95
        )
        sample = np.concatenate([sample, outcome.additional_indices])
    assert outcome.threshold is not None
    assert len(sample) < 80


def test_tied_confidences_are_tested_together():
    is_correct = np.arange(2000) % 5 > 0
    outcome = certify_sample(is_correct, 300, confidence=np.ones(2000))
    assert (outcome.threshold, outcome.is_attainable) == (None, False)


def test_a_fully_checked_population_needs_no_test():
    confidence = np.linspace(0, 1, 21)
    outcome = certify_sample(confidence > 0.22, 21, 0.9, ONE_STRATUM[:21], confidence)
    assert outcome.threshold == 0.2


def test_a_sample_of_the_most_confident_rows_is_rejected():
    design, checked = build_sampling_design(ONE_STRATUM, 0), np.argsort(CONFIDENCE)[-100:]
    with pytest.raises(UserError, match="not a random sample"):
        certify_precision(design, CONFIDENCE, checked, np.ones(100, bool), checked, 0.95)


@pytest.mark.parametrize("precision", [0.5, 0.9, 0.99])
def test_required_row_counts_are_the_smallest_that_pass_the_binomial_test(precision):
    errors = np.arange(10)
    counts = compute_required_row_counts(errors, precision)
    assert (binom.cdf(errors, counts, 1 - precision) <= 0.05).all()
    assert (binom.cdf(errors, counts - 1, 1 - precision) > 0.05).all()


def test_errors_that_are_never_accepted_do_not_count():
    design, is_eligible = build_sampling_design(ONE_STRATUM, 0), np.arange(2000) % 4 > 0
    sample = draw_stratified_sample(design, 100)
    outcome = certify_precision(
        design, CONFIDENCE, sample, is_eligible[sample], sample, 0.95, is_eligible
    )
    assert outcome.threshold == CONFIDENCE[is_eligible].min()
