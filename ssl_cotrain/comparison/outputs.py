"""Writes a comparison's tables, figures and HTML report."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ssl_cotrain.comparison import tables
from ssl_cotrain.comparison.records import ROUND_METRIC_TITLES, Measurement
from ssl_cotrain.comparison.result import Comparison
from ssl_cotrain.comparison.statistics import get_values_by_seed
from ssl_cotrain.storage.atomic import atomic_write, write_text
from ssl_cotrain.storage.workdir import REPORT_FILE

if TYPE_CHECKING:
    from ssl_cotrain.reporting.plots import DrawFunction

RUNS_FILE = "runs.csv"
SUMMARY_FILE = "summary.csv"
LATEX_FILE = "summary.tex"
_MAX_CURVES = 12
_MAX_CLASS_DISTRIBUTION_PLOTS = 6
_PDF_FIGURE_COUNT = 2


def _average_curves(
    curves_by_cell: Mapping[str, Sequence[Sequence[float | None] | None]],
) -> dict[str, np.ndarray]:
    """Returns each cell's mean curve over its seeds, truncated to the shortest."""
    means = {}
    for name, curves in curves_by_cell.items():
        if points := list(zip(*filter(None, curves), strict=False)):
            means[name] = np.array(points, float).mean(1)
    return {name: curve for name, curve in means.items() if np.isfinite(curve).any()}


def _list_figures(comparison: Comparison) -> dict[str, "DrawFunction"]:
    from ssl_cotrain.reporting import plots  # Matplotlib is slow to import.

    figures: dict[str, DrawFunction] = {}
    cells = {
        str(summary.cell): summary.outcomes for summary in comparison.cells if summary.outcomes
    }
    if values_by_cell := {
        name: list(values.values())
        for name, outcomes in cells.items()
        if (values := get_values_by_seed(outcomes, comparison.metric.name))
    }:
        label = comparison.metric.name.replace("_", " ")
        figures[label.capitalize()] = functools.partial(
            plots.plot_by_cell, values_by_cell=values_by_cell, label=label
        )

    measurements: dict[str, list[Measurement]] = {
        name: [outcome.measurement for outcome in outcomes if outcome.measurement]
        for name, outcomes in list(cells.items())[:_MAX_CURVES]
    }
    if curves := _average_curves(
        {name: [run.precision_curve for run in runs] for name, runs in measurements.items()}
    ):
        figures["Precision against coverage"] = functools.partial(
            plots.plot_precision_curves, curves=curves
        )
    for key, title in ROUND_METRIC_TITLES.items():
        if curves := _average_curves(
            {name: [r.round_metrics.get(key) for r in runs] for name, runs in measurements.items()}
        ):
            figures[title] = functools.partial(plots.plot_by_round, series=curves)
    for name, (first_run, *_) in list(measurements.items())[:_MAX_CLASS_DISTRIBUTION_PLOTS]:
        if (counts := np.array(first_run.class_counts)).any():
            figures[f"Class distribution: {cells[name][0].run}"] = functools.partial(
                plots.plot_class_distribution, counts=counts, classes=first_run.classes
            )
    return figures


def _write_report(comparison: Comparison) -> None:
    from ssl_cotrain.reporting import plots
    from ssl_cotrain.reporting.html import Plot, Table, write_page

    figures = _list_figures(comparison)
    for title in list(figures)[:_PDF_FIGURE_COUNT]:
        path = comparison.workdir / f"{title.lower().replace(' ', '_')}.pdf"
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(plots.render_figure(figures[title], "pdf"))
    finished = [outcome for summary in comparison.cells for outcome in summary.outcomes]
    run_rows = [
        (str(outcome.run.cell), outcome.run.seed, f"{outcome.workdir.name}/{REPORT_FILE}")
        for outcome in finished
        if outcome.workdir
    ]
    run_caption = "Each has its own reliability diagram, confusion matrix and galleries."
    warnings = [
        f"{outcome.run}: {' '.join(outcome.measurement.warnings)}"
        for outcome in finished
        if outcome.measurement and outcome.measurement.warnings
    ]
    legend = tables.format_legend(comparison.cells, comparison.metric)
    write_page(
        comparison.workdir / REPORT_FILE,
        "Comparison",
        introduction=" ".join(comparison.remarks),
        warnings=[*comparison.describe_unfinished_runs(), *warnings],
        tables=[Table("Summary", *tables.make_display_table(comparison.cells), legend)],
        plots=[Plot(title, plots.render_figure(draw)) for title, draw in figures.items()],
        appendix=[Table("Runs", ("cell", "seed", "report"), run_rows, run_caption)],
    )


def write_outputs(comparison: Comparison) -> None:
    """Writes every output file, unless they already describe the same runs."""
    workdir = comparison.workdir
    run_cells = [outcome.run.cell for outcome in comparison.outcomes]
    runs_csv = tables.format_rows_as_csv(comparison.runs, run_cells).encode(
        errors="backslashreplace"
    )
    names = RUNS_FILE, REPORT_FILE, SUMMARY_FILE, LATEX_FILE
    is_complete = all((workdir / name).exists() for name in names)
    if is_complete and (workdir / RUNS_FILE).read_bytes() == runs_csv:
        return
    # `runs.csv` is removed first and written last, so it marks the other files as current.
    with atomic_write(workdir / RUNS_FILE) as temporary_path:
        (workdir / RUNS_FILE).unlink(missing_ok=True)
        cells = [summary.cell for summary in comparison.cells]
        write_text(workdir / SUMMARY_FILE, tables.format_rows_as_csv(comparison.summary, cells))
        write_text(workdir / LATEX_FILE, tables.format_latex(comparison.cells, comparison.metric))
        _write_report(comparison)
        temporary_path.write_bytes(runs_csv)
