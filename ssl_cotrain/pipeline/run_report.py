"""Decides what a run's `report.html` shows."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.errors import format_truncated_list
from ssl_cotrain.evaluation.metrics import compute_precision_at_coverage
from ssl_cotrain.pipeline.result import Result
from ssl_cotrain.pipeline.review_tables import ReviewSelection
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.pipeline.stages import EvaluatedSplit, TrainingOutput, evaluate_splits
from ssl_cotrain.reporting import plots
from ssl_cotrain.reporting.audit_summary import add_audit_to_report
from ssl_cotrain.reporting.html import Gallery, Plot, Thumbnail, write_page

_THUMBNAILS_PER_ROW = 12
_RANKED_THUMBNAIL_COUNT = 26
_MAX_LISTED_IMAGES = 100
_MAX_GALLERY_ROUNDS = 6
_ROUND_PLOT_COLUMNS = {
    "Accuracy": {"test": "test_accuracy", "validation": "validation_accuracy"},
    "Accepted labels": {"precision": "pseudo_precision", "coverage": "pseudo_coverage"},
    "How often the views disagree": {"disagreement": "disagreement"},
}

GalleryRows = list[tuple[str, list[Thumbnail]]]


def _list_round_plots(dataset: Dataset, output: TrainingOutput) -> dict[str, plots.DrawFunction]:
    draw_functions: dict[str, plots.DrawFunction] = {}
    for title, columns in _ROUND_PLOT_COLUMNS.items():
        series = {name: [row[key] for row in output.rounds] for name, key in columns.items()}
        if series := {name: values for name, values in series.items() if set(values) != {None}}:
            draw_functions[title] = partial(plots.plot_by_round, series=series)
    if len(dataset.pool_indices):
        counts = np.array([row["class_mix"] for row in output.rounds])
        draw_functions["Class mix of the accepted labels"] = partial(
            plots.plot_class_distribution, counts=counts, classes=dataset.classes
        )
    return draw_functions


def _list_split_plots(
    dataset: Dataset, name: str, split: EvaluatedSplit
) -> dict[str, plots.DrawFunction]:
    curve = compute_precision_at_coverage(split.confidence, split.is_correct)
    has_class = split.true_labels >= 0
    return {
        f"Reliability ({name})": partial(
            plots.plot_reliability, confidence=split.confidence, is_correct=split.is_correct
        ),
        f"Precision against coverage ({name})": partial(
            plots.plot_precision_curves, curves={"": curve}
        ),
        f"Confusion ({name})": partial(
            plots.plot_confusion_matrix,
            true_labels=split.true_labels[has_class],
            predicted=split.labels[has_class],
            classes=dataset.classes,
        ),
    }


def _build_plots(plan: RunPlan, output: TrainingOutput) -> list[Plot]:
    draw_functions = _list_round_plots(plan.dataset, output)
    if splits := evaluate_splits(plan, output):
        draw_functions |= _list_split_plots(plan.dataset, *next(iter(splits.items())))
    elif len(plan.dataset.pool_indices):
        draw_functions["Confidence"] = partial(
            plots.plot_confidence_histogram, confidence=output.selection.predictions.confidence
        )
    return [Plot(title, plots.render_figure(draw)) for title, draw in draw_functions.items()]


@dataclasses.dataclass(frozen=True)
class _PoolGallery:
    """Makes gallery rows of pool images, captioned with their predictions."""

    dataset: Dataset
    output: TrainingOutput

    def make_thumbnails(self, positions: np.ndarray) -> list[Thumbnail]:
        train, predictions = self.dataset.train, self.output.selection.predictions
        return [
            Thumbnail(
                train.values[index],
                f"{self.dataset.classes[label]} {confidence:.0%}",
                str(train.ids[index]),
            )
            for index, label, confidence in zip(
                self.dataset.pool_indices[positions],
                predictions.labels[positions],
                predictions.confidence[positions],
                strict=True,
            )
        ]

    def make_single_row(self, positions: np.ndarray) -> GalleryRows:
        return [("", self.make_thumbnails(positions))] if len(positions) else []

    def make_group_rows(
        self, groups: np.ndarray, chosen_groups: Iterable[int], get_heading: Callable[[int], str]
    ) -> GalleryRows:
        """Returns a random row for each chosen value of the `[pool_size]` `groups`."""
        order = np.random.default_rng(0).permutation(len(groups))
        return [
            (
                get_heading(group),
                self.make_thumbnails(order[groups[order] == group][:_THUMBNAILS_PER_ROW]),
            )
            for group in chosen_groups
        ]


def _build_label_error_gallery(dataset: Dataset, selection: ReviewSelection) -> Gallery:
    train, errors = dataset.train, selection.label_errors
    thumbnails = [
        Thumbnail(
            train.values[index],
            f"given {train.class_names[index]}, looks like {dataset.classes[label]}",
            str(train.ids[index]),
        )
        for index, label in zip(errors.indices[:_MAX_LISTED_IMAGES], errors.labels, strict=False)
    ]
    caption = "They resemble the images of another class. They are in label_errors.csv."
    return Gallery(
        "Given labels that look wrong", caption, [("", thumbnails)] if thumbnails else []
    )


def _build_pool_galleries(
    dataset: Dataset, output: TrainingOutput, selection: ReviewSelection
) -> list[Gallery]:
    gallery, predictions = _PoolGallery(dataset, output), output.selection.predictions
    class_sizes = np.bincount(predictions.labels, minlength=len(dataset.classes))
    ood_positions = np.flatnonzero(np.broadcast_to(output.selection.is_ood, len(output.ood_scores)))
    ood_positions = ood_positions[np.argsort(-output.ood_scores[ood_positions], kind="stable")]
    least_confident = np.argsort(predictions.confidence, kind="stable")[:_RANKED_THUMBNAIL_COUNT]
    rounds = np.unique(output.first_round[output.first_round >= 0])
    round_positions = np.linspace(0, len(rounds) - 1, min(len(rounds), _MAX_GALLERY_ROUNDS))
    return [
        Gallery(
            "Labels by class",
            "Pool images drawn at random, with their confidence.",
            gallery.make_group_rows(
                predictions.labels,
                np.flatnonzero(class_sizes)[: plots.MAX_PLOTTED_CLASSES],
                lambda label: f"{dataset.classes[label]} ({class_sizes[label]:,})",
            ),
        ),
        Gallery(
            f"Likely out of distribution ({len(ood_positions):,})",
            "They resemble no class, and are not accepted. The highest ood_score comes first.",
            gallery.make_single_row(ood_positions[:_RANKED_THUMBNAIL_COUNT]),
        ),
        Gallery(
            "Label these next",
            "Each is near many uncertain images. They are in suggestions.csv.",
            gallery.make_single_row(selection.suggested_positions[:_MAX_LISTED_IMAGES]),
        ),
        Gallery("Least certain", "", gallery.make_single_row(least_confident)),
        Gallery(
            "First accepted in each round",
            "Drawn at random, with the final model's label.",
            gallery.make_group_rows(
                output.first_round,
                rounds[round_positions.astype(int)],
                lambda round_index: f"Round {round_index}",
            ),
        ),
    ]


def _describe_run(result: Result, num_classes: int) -> str:
    sentences = [
        f"{result.labels:,} labels in {num_classes:,} classes, and a pool of {result.pool:,}."
    ]
    if result.calibrated_on:
        sentences.append(f"Confidence is calibrated on {result.calibrated_on}.")
    else:
        sentences.append("Confidence is the model's own, not calibrated.")
    if result.estimated_accuracy is not None:
        sentences.append("The estimated accuracy follows from that confidence.")
    if result.pool and result.pool_accuracy is None:
        sentences.append("To measure the pool's labels, run ssl-cotrain review and then audit.")
    return " ".join(sentences)


def write_report(
    path: Path, plan: RunPlan, output: TrainingOutput, result: Result, selection: ReviewSelection
) -> None:
    """Writes the report, with the workdir's audit if there is one.

    Args:
        path: `report.html` in the workdir.
        plan: The run's config and data.
        output: From `train_model`.
        result: From `summarize_run`.
        selection: From `select_for_review`.
    """
    warnings = list(result.warnings)
    if result.skipped:
        skipped_ids = format_truncated_list(result.skipped, _MAX_LISTED_IMAGES)
        warnings.append(f"Skipped as unreadable: {skipped_ids}.")
    write_page(
        path,
        "Pseudo-labels and how far to trust them",
        introduction=_describe_run(result, len(plan.dataset.classes)),
        figures=result.format_metrics(),
        warnings=warnings,
        plots=_build_plots(plan, output),
        galleries=[
            _build_label_error_gallery(plan.dataset, selection),
            *_build_pool_galleries(plan.dataset, output, selection),
        ],
    )
    add_audit_to_report(path.parent)
