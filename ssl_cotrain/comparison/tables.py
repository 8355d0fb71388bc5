"""Formats a comparison's outcomes and statistics as rows, as a display table and as LaTeX."""

from collections.abc import Sequence
from typing import NamedTuple

from ssl_cotrain.comparison.criterion_metrics import REPORTED_COVERAGES
from ssl_cotrain.comparison.grid import Cell
from ssl_cotrain.comparison.records import Row, RunOutcome, Scalar
from ssl_cotrain.comparison.statistics import (
    CONFIDENCE_LEVEL,
    CellSummary,
    Estimate,
    PairedDifference,
    RankingMetric,
)
from ssl_cotrain.storage.csv_table import format_records

_SUMMARY_METRICS = (
    "aurc",
    "mean_precision",
    *REPORTED_COVERAGES,
    *("error", "test_error", "precision", "coverage", "seconds"),
)
# `summary.csv` has these columns even where no run measured them.
_REQUIRED_METRICS = ("error", "precision", "coverage", "seconds")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
        **{"[": "{[}", "*": "{*}", "±": r"$\pm$", "×": r"$\times$", "\n": " "},
    }
)


class DisplayTable(NamedTuple):
    """A table of formatted text."""

    header: list[str]
    rows: list[list[str]]


def get_cell_columns(cell: Cell) -> dict[str, str]:
    """Returns the columns that identify a cell: `config` and each varied key."""
    return {"config": cell.config_name} | {variant.key: variant.name for variant in cell.variants}


def _get_typed_cell_columns(cell: Cell) -> Row:
    """As `get_cell_columns`, but a number, a boolean or None keeps its type."""
    scalars = {
        variant.key: variant.value
        for variant in cell.variants
        if isinstance(variant.value, int | float | None) and variant.name == str(variant.value)
    }
    return {**get_cell_columns(cell), **scalars}


def format_rows_as_csv(rows: Sequence[Row], cells: Sequence[Cell]) -> str:
    """Returns `rows` as CSV, with the varied values of `cells` written in full, not rounded."""
    return format_records(
        [{**row, **get_cell_columns(cell)} for row, cell in zip(rows, cells, strict=True)]
    )


def make_run_row(outcome: RunOutcome) -> Row:
    """Returns a run's row of `runs.csv`."""
    row: Row = {**_get_typed_cell_columns(outcome.run.cell), "seed": outcome.run.seed}
    row["status"] = outcome.format_status()
    if measurement := outcome.measurement:
        row |= {"split": measurement.split, **measurement.metrics}
        row["warnings"] = " ".join(measurement.warnings)
    row |= outcome.conditions
    if outcome.workdir:
        row["workdir"] = outcome.workdir.name
    return row | outcome.published


def _list_metrics(summaries: Sequence[CellSummary]) -> list[str]:
    metrics = [
        metric
        for metric in _SUMMARY_METRICS
        if metric in _REQUIRED_METRICS or any(metric in summary.estimates for summary in summaries)
    ]
    if any("published_basic_accuracy" in _get_published(summary) for summary in summaries):
        metrics.append("basic_accuracy")
    return metrics


def _get_published(summary: CellSummary) -> Row:
    return summary.outcomes[0].published if summary.outcomes else {}


def _get_context_columns(summaries: Sequence[CellSummary]) -> list[Row]:
    """Returns for each cell the conditions that differ between cells, and its published figures."""
    names = dict.fromkeys(name for summary in summaries for name in summary.conditions)
    differing_names = [
        name
        for name in names
        if len({summary.conditions.get(name) for summary in summaries if summary.outcomes}) > 1
    ]
    return [
        {name: summary.conditions.get(name) for name in differing_names} | _get_published(summary)
        for summary in summaries
    ]


def make_summary_rows(summaries: Sequence[CellSummary]) -> list[Row]:
    """Returns the rows of `summary.csv`, one for each cell. Rates are fractions."""
    metrics, rows = _list_metrics(summaries), []
    for summary, context in zip(summaries, _get_context_columns(summaries), strict=True):
        row: Row = {**_get_typed_cell_columns(summary.cell), "seeds": len(summary.outcomes)}
        for metric in metrics:
            mean, std = summary.estimates.get(metric, (None, None))
            row |= {f"{metric}_mean": mean, f"{metric}_std": std}
        versus = str(summary.reference) if summary.reference else None
        row |= {"split": summary.split, "rank": summary.rank, "versus": versus}
        difference, low, high = summary.difference or (None, None, None)
        row |= {"difference": difference, "difference_low": low, "difference_high": high}
        rows.append(row | context)
    return rows


def _format_scalar(value: Scalar) -> str:
    if value is None:
        return ""
    return f"{100 * value:.2f}" if isinstance(value, float) else str(value)


def _format_context_value(name: str, value: Scalar) -> str:
    is_rate = name != "threshold"
    return _format_scalar(value) if is_rate or value is None else f"{value:g}"


def _format_estimate(metric: str, estimate: Estimate | None) -> str:
    values = [value for value in estimate or () if value is not None]
    return " ± ".join(f"{v:.0f}" if metric == "seconds" else _format_scalar(v) for v in values)


def _format_difference(difference: PairedDifference | None) -> str:
    if difference is None:
        return ""
    text = f"{100 * difference.mean:+.2f}"
    if difference.low is None or difference.high is None:
        return text
    return f"{text} [{100 * difference.low:+.2f}, {100 * difference.high:+.2f}]"


def _list_splits(summaries: Sequence[CellSummary]) -> list[str]:
    return sorted({summary.split for summary in summaries if summary.split})


def make_display_table(summaries: Sequence[CellSummary]) -> DisplayTable:
    """Returns the summary in percent, without the columns that are empty."""
    splits, metrics = _list_splits(summaries), _list_metrics(summaries)
    error_title = f"{splits[0]} error" if len(splits) == 1 else "error"
    rows = []
    for summary, context in zip(summaries, _get_context_columns(summaries), strict=True):
        columns = {"seeds": str(len(summary.outcomes))}
        for metric in metrics:
            title = error_title if metric == "error" else metric
            columns[title] = _format_estimate(metric, summary.estimates.get(metric))
        if len(splits) > 1:
            columns["split"] = _format_scalar(summary.split)
        columns["rank"] = _format_scalar(summary.rank)
        columns["difference"] = _format_difference(summary.difference)
        columns |= {name: _format_context_value(name, value) for name, value in context.items()}
        titled_columns = {name.replace("_", " "): text for name, text in columns.items()}
        rows.append(get_cell_columns(summary.cell) | titled_columns)
    header = list(dict.fromkeys(title for row in rows for title in row))
    header = [title for title in header if any(row.get(title) for row in rows)]
    return DisplayTable(header, [[row.get(title, "") for title in header] for row in rows])


def format_legend(summaries: Sequence[CellSummary], metric: RankingMetric) -> str:
    """Returns the caption of the display table."""
    splits, name = " or ".join(_list_splits(summaries)) or "no", metric.name.replace("_", " ")
    return (
        f"Percent, mean ± standard deviation over seeds. Ranked by {name} on the {splits} split. "
        f"The difference is in {name} from the first config (within it, from its first row), "
        f"paired by seed, with a {CONFIDENCE_LEVEL:.0%} interval."
    )


def _format_latex_row(texts: Sequence[str]) -> str:
    return " & ".join(text.translate(_LATEX_ESCAPES) for text in texts) + r" \\"


def format_latex(summaries: Sequence[CellSummary], metric: RankingMetric) -> str:
    """Returns the display table as a `tabular` for the booktabs package."""
    header, rows = make_display_table(summaries)
    alignment = ("l" * len(get_cell_columns(summaries[0].cell))).ljust(len(header), "r")
    lines = [
        f"% {format_legend(summaries, metric)}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _format_latex_row(header),
        r"\midrule",
        *map(_format_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
