"""The figures of the reports. Each function draws on the axes that it is given."""

import io
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.evaluation.metrics import COVERAGES, compute_reliability_bins

DrawFunction = Callable[[Axes], None]
Curve = Sequence[float | None] | np.ndarray

MAX_PLOTTED_CLASSES = 20
_MAX_ANNOTATED_CLASSES = 12
_MAX_NAME_LENGTH = 18
_MAX_ROUNDS_WITH_MARKERS = 29
_HISTOGRAM_BINS = 20
_MARGIN_INCHES = 0.1
_LINE_STYLES = ("-", "--", "-.", ":")
# Without a date, equal numbers give equal bytes.
_UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,  # A class name may hold dollar signs.
}


def render_figure(
    draw: DrawFunction, file_format: str = "svg", size: tuple[float, float] = (4.6, 3.3)
) -> bytes:
    """Renders a figure reproducibly.

    Args:
        draw: Draws on the figure's axes.
        file_format: `svg` or `pdf`.
        size: The width and height in inches.

    Returns:
        The content of the file.
    """
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(size)
        draw(figure.subplots())
        file = io.BytesIO()
        # With "tight" in place of the bounds, `savefig` would draw the figure twice.
        bounds = figure.get_tightbbox().padded(_MARGIN_INCHES)
        figure.savefig(
            file, format=file_format, bbox_inches=bounds, metadata=_UNDATED_METADATA[file_format]
        )
    return file.getvalue()


def _truncate_name(name: ClassName) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= _MAX_NAME_LENGTH else text[: _MAX_NAME_LENGTH - 1] + "…"


def _format_as_percent(axes: Axes, *percent_axes: Axis) -> None:
    for axis in percent_axes:
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


def _label_round_axis(axes: Axes) -> None:
    axes.set_xlabel("round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_by_round(axes: Axes, series: Mapping[str, Curve]) -> None:
    """Plots each named series of `[num_rounds]` fractions."""
    lines = [
        axes.plot(
            np.array(values, float), marker="." if len(values) <= _MAX_ROUNDS_WITH_MARKERS else ""
        )[0]
        for values in series.values()
    ]
    axes.legend(lines, list(series))
    _label_round_axis(axes)
    _format_as_percent(axes, axes.yaxis)


def plot_class_distribution(axes: Axes, counts: np.ndarray, classes: Sequence[ClassName]) -> None:
    """Plots `[num_rounds, num_classes]` counts as fractions, merging the smallest of many classes."""
    plotted_classes = np.sort(np.argsort(-counts.sum(0), kind="stable")[: MAX_PLOTTED_CLASSES - 1])
    columns, names = (
        list(counts[:, plotted_classes].T),
        [_truncate_name(classes[index]) for index in plotted_classes],
    )
    if len(plotted_classes) < len(classes):
        columns, names = [*columns, counts.sum(1) - sum(columns)], [*names, "others"]
    fractions = np.repeat(np.array(columns) / np.maximum(counts.sum(1), 1), 2, axis=1)
    edges = np.repeat(np.arange(len(counts) + 1) - 0.5, 2)[1:-1]
    colors = mpl.colormaps["tab10" if len(names) <= 10 else "tab20"](range(len(names)))
    areas = axes.stackplot(edges, fractions, colors=colors)
    axes.legend(
        areas[::-1],
        names[::-1],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        fontsize=7,
        labelspacing=0.2,
    )
    axes.margins(0)
    _label_round_axis(axes)
    _format_as_percent(axes, axes.yaxis)


def plot_reliability(axes: Axes, confidence: np.ndarray, is_correct: np.ndarray) -> None:
    """Plots accuracy against confidence, from `[num_examples]` arrays."""
    mean, accuracy, fraction = compute_reliability_bins(confidence, is_correct)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(mean, accuracy, 8 + 250 * fraction, clip_on=False, alpha=0.8)
    axes.set(
        xlabel="confidence (a dot's area shows its fraction of the images)",
        ylabel="accuracy",
        xlim=(0, 1),
        ylim=(0, 1),
    )
    _format_as_percent(axes, axes.xaxis, axes.yaxis)


def plot_precision_curves(axes: Axes, curves: Mapping[str, Curve]) -> None:
    """Plots each named curve of precisions at `COVERAGES`."""
    lines = [
        axes.plot(COVERAGES, np.array(curve, float), style)[0]
        for curve, style in zip(curves.values(), itertools.cycle(_LINE_STYLES))
    ]
    if len(curves) > 1:
        axes.legend(lines, list(curves), fontsize=7)
    axes.set(xlabel="coverage", ylabel="precision", xlim=(0, 1))
    _format_as_percent(axes, axes.xaxis, axes.yaxis)


def plot_confidence_histogram(axes: Axes, confidence: np.ndarray) -> None:
    """Plots the distribution of `[num_examples]` confidences."""
    axes.stairs(*np.histogram(confidence, _HISTOGRAM_BINS, (0, 1)), fill=True)
    axes.set(xlabel="confidence", ylabel="pool images")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def plot_confusion_matrix(
    axes: Axes, true_labels: np.ndarray, predicted: np.ndarray, classes: Sequence[ClassName]
) -> None:
    """Plots `[num_examples]` class indices, for the classes with the most errors."""
    errors = np.bincount(true_labels[true_labels != predicted], minlength=len(classes))
    plotted_classes = np.sort(np.argsort(-errors, kind="stable")[:MAX_PLOTTED_CLASSES])
    counts = np.array(
        [
            np.bincount(predicted[true_labels == row], minlength=len(classes))[plotted_classes]
            for row in plotted_classes
        ]
    )
    fractions = counts / np.maximum(
        np.bincount(true_labels, minlength=len(classes))[plotted_classes, None], 1
    )
    axes.pcolormesh(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1)
    if len(plotted_classes) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.4 else "black"
            axes.text(
                column + 0.5,
                row + 0.5,
                counts[row, column],
                ha="center",
                va="center",
                size=7,
                color=color,
            )
    names, ticks = (
        [_truncate_name(classes[index]) for index in plotted_classes],
        np.arange(len(plotted_classes)) + 0.5,
    )
    axes.set_xticks(ticks, names, rotation=90 if max(map(len, names)) > 2 else 0)
    axes.set_yticks(ticks, names)
    axes.set(xlabel="predicted", ylabel="true", ylim=(len(plotted_classes), 0))


def plot_by_cell(axes: Axes, values_by_cell: Mapping[str, Sequence[float]], label: str) -> None:
    """Plots each seed's value of the metric named `label`, in one row for each cell."""
    for row, values in enumerate(values_by_cell.values()):
        axes.plot(values, [row] * len(values), "o", color="C0", alpha=0.45)
        axes.plot(np.mean(values), row, "|", color="black", markersize=14)
    axes.set_yticks(range(len(values_by_cell)), list(values_by_cell))
    axes.set(xlabel=f"{label}: each seed, and their mean", ylim=(len(values_by_cell) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
