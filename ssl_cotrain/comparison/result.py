"""What `compare` returns."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from ssl_cotrain.comparison import tables
from ssl_cotrain.comparison.records import Row, RunOutcome, RunStatus
from ssl_cotrain.comparison.statistics import CellSummary, RankingMetric, summarize_cells
from ssl_cotrain.storage.csv_table import format_text_table
from ssl_cotrain.storage.workdir import REPORT_FILE


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The outcome of a grid. Its string form is the summary table.

    Attributes:
        workdir: The directory of its files.
        outcomes: One for each run.
        metric: What the cells are ranked and paired by.
        remarks: Lines that qualify the summary.
    """

    workdir: Path
    outcomes: Sequence[RunOutcome]
    metric: RankingMetric
    remarks: Sequence[str] = ()

    @functools.cached_property
    def cells(self) -> list[CellSummary]:
        """The statistics of each cell."""
        return summarize_cells(self.outcomes, self.metric)

    @functools.cached_property
    def runs(self) -> list[Row]:
        """The rows of `runs.csv`."""
        return [tables.make_run_row(outcome) for outcome in self.outcomes]

    @functools.cached_property
    def summary(self) -> list[Row]:
        """The rows of `summary.csv`. Rates are fractions."""
        return tables.make_summary_rows(self.cells)

    @property
    def failed(self) -> list[Row]:
        """The rows of `runs` that failed, including those that were then submitted again."""
        return [tables.make_run_row(outcome) for outcome in self.outcomes if outcome.failure]

    def describe_unfinished_runs(self) -> list[str]:
        """Returns a line of status for each run that has no result."""
        return [
            f"{outcome.run}: {outcome.format_status()}"
            for outcome in self.outcomes
            if outcome.status is not RunStatus.FINISHED
        ]

    def __str__(self) -> str:
        lines = [*self.remarks, *self.describe_unfinished_runs()]
        if any(cell.outcomes for cell in self.cells):
            table = format_text_table(*tables.make_display_table(self.cells))
            legend = tables.format_legend(self.cells, self.metric)
            lines = [table, "", legend, *lines, f"Report: {self.workdir / REPORT_FILE}"]
        return "\n".join(lines)
