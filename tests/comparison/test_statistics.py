import pytest

from ssl_cotrain import get_config
from ssl_cotrain.comparison import statistics
from ssl_cotrain.comparison.grid import Cell, Run
from ssl_cotrain.comparison.records import Measurement, RunOutcome, RunStatus


def test_paired_difference_uses_shared_seeds_and_the_t_quantile():
    difference = statistics.compute_paired_difference(
        {0: 3.0, 1: 6.0, 2: 9.0, 3: 50.0}, {0: 2.0, 1: 4.0, 2: 6.0}
    )
    half_width = 4.30265 / 3**0.5
    assert difference == pytest.approx((2, 2 - half_width, 2 + half_width), abs=1e-4)


def make_outcome(name, error, split="test"):
    run = Run(Cell(name), get_config("supervised"))
    return RunOutcome(run, RunStatus.FINISHED, measurement=Measurement(split, {"error": error}))


def get_ranks(outcomes, metric=statistics.ERROR):
    return [summary.rank for summary in statistics.summarize_cells(outcomes, metric)]


@pytest.mark.parametrize(
    ("higher_is_better", "expected"), [(False, [2, 1, 2, 4]), (True, [2, 4, 2, 1])]
)
def test_tied_cells_share_a_rank(higher_is_better, expected):
    outcomes = list(map(make_outcome, "abcd", [0.3, 0.1, 0.1 + 0.2, 0.5]))
    assert get_ranks(outcomes, statistics.RankingMetric("error", higher_is_better)) == expected


def test_precision_at_a_coverage_that_one_seed_does_not_reach_is_omitted():
    outcomes = [
        RunOutcome(
            Run(Cell("a"), get_config("supervised", {"seed": seed})),
            RunStatus.FINISHED,
            measurement=Measurement("pool", {"precision_at_25": 1.0, "precision_at_90": precision}),
        )
        for seed, precision in enumerate([0.9, None])
    ]
    (summary,) = statistics.summarize_cells(outcomes, statistics.MEAN_PRECISION)
    assert list(summary.estimates) == ["precision_at_25"]


def test_cells_are_ranked_within_their_split():
    assert get_ranks([make_outcome("a", 0.1), make_outcome("b", 0.2, "validation")]) == [1, 1]
