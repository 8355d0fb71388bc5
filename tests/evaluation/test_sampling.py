import numpy as np
import pytest

from ssl_cotrain.evaluation import sampling


def make_strata(sizes):
    return np.repeat(range(len(sizes)), sizes)


def draw_sample(strata, size, seed):
    return sampling.draw_stratified_sample(sampling.build_sampling_design(strata, seed), size)


@pytest.mark.parametrize(
    ("sizes", "accuracies"),
    [
        ([300] * 10, [0.9] * 10),
        ([2700] + [30] * 10, [0.99] + [0.1] * 10),
        ([800, 700, 400, 100], [0.99, 0.8, 0.95, 0.5]),
    ],
)
def test_interval_covers_true_accuracy(sizes, accuracies):
    strata = make_strata(sizes)
    is_correct = np.random.default_rng(0).random(len(strata)) < np.array(accuracies)[strata]
    samples = (draw_sample(strata, 100, seed) for seed in range(300))
    lower, upper = np.transpose(
        [
            sampling.estimate_stratified_accuracy(strata, sample, is_correct[sample]).interval
            for sample in samples
        ]
    )
    assert ((lower <= is_correct.mean()) & (is_correct.mean() <= upper)).mean() >= 0.93
    assert (upper - lower).mean() / 2 < (0.08 if len(set(sizes)) == 1 else 0.1)


def test_sample_has_the_minimum_of_every_stratum():
    strata = make_strata([1000, 20, 3])
    assert np.bincount(strata[draw_sample(strata, 50, 0)]).tolist() == [42, 5, 3]


def test_proportional_order_includes_tiny_strata_at_their_rate():
    strata, no_indices = make_strata([500] + [5] * 100), np.zeros(0, int)
    designs = (sampling.build_sampling_design(strata, seed) for seed in range(50))
    samples = [sampling.order_proportionally(d, no_indices, no_indices)[:60] for d in designs]
    assert np.mean(strata[np.concatenate(samples)] > 0) == pytest.approx(0.5, abs=0.03)


def test_is_drawn_by_design_detects_added_rows():
    design = sampling.build_sampling_design(make_strata([300, 300]), 0)
    added = np.flatnonzero(design.ranks == 200)
    indices = np.concatenate([sampling.draw_stratified_sample(design, 20), added])
    assert sampling.is_drawn_by_design(design, indices).tolist() == [True] * 20 + [False] * 2
