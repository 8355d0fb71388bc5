"""Aggregates runs over seeds: means, ranks and paired differences."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ssl_cotrain.comparison.criterion_metrics import REPORTED_COVERAGES
from ssl_cotrain.comparison.grid import Cell
from ssl_cotrain.comparison.records import Row, RunOutcome, RunStatus

CONFIDENCE_LEVEL = 0.95
_TIE_TOLERANCE = 1e-12  # Means of the same numbers in another order differ by rounding.


class RankingMetric(NamedTuple):
    """The metric by which cells are ranked and paired."""

    name: str
    higher_is_better: bool


ERROR = RankingMetric("error", higher_is_better=False)
MEAN_PRECISION = RankingMetric("mean_precision", higher_is_better=True)


class Estimate(NamedTuple):
    """A mean over seeds. The sample standard deviation needs two seeds."""

    mean: float
    std: float | None


class PairedDifference(NamedTuple):
    """A mean difference over shared seeds. Its Student-t interval needs two seeds."""

    mean: float
    low: float | None = None
    high: float | None = None


@dataclasses.dataclass(frozen=True)
class CellSummary:
    """The statistics of one cell.

    Attributes:
        cell: The config and the varied values.
        outcomes: Its finished runs.
        estimates: For each metric that at least one of them measured.
        split: The split that its error is measured on.
        conditions: Its first run's, with each count averaged over the seeds.
        rank: Among the cells of the same split; 1 is best, and tied cells share a rank.
        reference: The cell that `difference` is measured from.
        difference: In the ranking metric.
    """

    cell: Cell
    outcomes: Sequence[RunOutcome]
    estimates: Mapping[str, Estimate]
    split: str | None
    conditions: Row
    rank: int | None = None
    reference: Cell | None = None
    difference: PairedDifference | None = None


def get_values_by_seed(outcomes: Sequence[RunOutcome], metric: str) -> dict[int, float]:
    """Returns the metric of each run that measured it."""
    values = {outcome.run.seed: outcome.get_metric(metric) for outcome in outcomes}
    return {seed: value for seed, value in values.items() if value is not None}


def compute_paired_difference(
    values: Mapping[int, float], reference_values: Mapping[int, float]
) -> PairedDifference | None:
    """Computes the mean of `values` minus `reference_values`.

    Args:
        values: A metric by seed.
        reference_values: The same metric of the reference cell.

    Returns:
        The difference over the seeds that both have, or None if there are none.
    """
    differences = [
        values[seed] - reference_values[seed] for seed in values if seed in reference_values
    ]
    if not differences:
        return None
    mean, std = _compute_estimate(differences)
    if std is None:
        return PairedDifference(mean)
    quantile = float(stdtrit(len(differences) - 1, (1 + CONFIDENCE_LEVEL) / 2))
    half_width = quantile * std / len(differences) ** 0.5
    return PairedDifference(mean, mean - half_width, mean + half_width)


def _compute_estimate(values: Sequence[float]) -> Estimate:
    std = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Estimate(float(np.mean(values)), std)


def _summarize_cell(cell: Cell, outcomes: Sequence[RunOutcome]) -> CellSummary:
    measurements = [outcome.measurement for outcome in outcomes if outcome.measurement]
    if not measurements:
        return CellSummary(cell, outcomes, estimates={}, split=None, conditions={})
    estimates = {
        metric: _compute_estimate(list(values.values()))
        for metric in measurements[0].metrics
        if (values := get_values_by_seed(outcomes, metric))
    }
    for metric in REPORTED_COVERAGES:  # A mean of only the seeds that reach it would be biased.
        if len(get_values_by_seed(outcomes, metric)) < len(outcomes):
            estimates.pop(metric, None)
    conditions = dict(outcomes[0].conditions)
    for name, value in conditions.items():
        if isinstance(value, int):
            counts = np.array([outcome.conditions[name] for outcome in outcomes])
            conditions[name] = round(counts.mean())
    if "steps" in estimates:
        conditions["steps"] = round(estimates["steps"].mean)
    return CellSummary(cell, outcomes, estimates, measurements[0].split, conditions)


def _compute_ranks(summaries: Sequence[CellSummary], metric: RankingMetric) -> dict[Cell, int]:
    """Ranks within each split, since errors on different splits are not comparable."""
    ranks: dict[Cell, int] = {}
    measured = [summary for summary in summaries if metric.name in summary.estimates]
    for split in {summary.split for summary in measured}:
        means = {s.cell: s.estimates[metric.name].mean for s in measured if s.split == split}
        losses = np.array(list(means.values())) * (-1 if metric.higher_is_better else 1)
        better_counts = np.searchsorted(np.sort(losses), losses - _TIE_TOLERANCE)
        ranks |= {cell: int(count) + 1 for cell, count in zip(means, better_counts, strict=True)}
    return ranks


def _get_reference_cell(cell: Cell, first_cell: Cell) -> Cell | None:
    if cell == first_cell:
        return None
    if cell.config_name == first_cell.config_name:
        return first_cell
    return Cell(first_cell.config_name, cell.variants)


def summarize_cells(outcomes: Sequence[RunOutcome], metric: RankingMetric) -> list[CellSummary]:
    """Aggregates the finished runs of each cell.

    Args:
        outcomes: Every run of the comparison.
        metric: What to rank and pair the cells by.

    Returns:
        A summary for each cell, in grid order. A cell's reference is the first config with the same
        varied values; within the first config, it is the first cell.
    """
    finished: dict[Cell, list[RunOutcome]] = {outcome.run.cell: [] for outcome in outcomes}
    for outcome in outcomes:
        if outcome.status is RunStatus.FINISHED:
            finished[outcome.run.cell].append(outcome)
    unranked = [_summarize_cell(cell, cell_outcomes) for cell, cell_outcomes in finished.items()]
    ranks = _compute_ranks(unranked, metric)
    summaries = []
    for summary in unranked:
        reference = _get_reference_cell(summary.cell, unranked[0].cell)
        difference = compute_paired_difference(
            get_values_by_seed(summary.outcomes, metric.name),
            get_values_by_seed(finished[reference] if reference else [], metric.name),
        )
        summaries.append(
            dataclasses.replace(
                summary, rank=ranks.get(summary.cell), reference=reference, difference=difference
            )
        )
    return summaries
