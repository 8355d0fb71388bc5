"""Summarizes a trained run and writes its files."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from ssl_cotrain.errors import format_truncated_list
from ssl_cotrain.evaluation.calibration import estimate_accuracy
from ssl_cotrain.evaluation.metrics import (
    compute_calibration_error,
    compute_mean,
    compute_precision_at_coverage,
)
from ssl_cotrain.evaluation.ood_detection import OOD_FALSE_POSITIVE_RATE
from ssl_cotrain.evaluation.review_table import write_review_table
from ssl_cotrain.pipeline.predictions import Predictions
from ssl_cotrain.pipeline.result import Result
from ssl_cotrain.pipeline.review_tables import (
    select_for_review,
    suggest_pool_positions,
    write_review_tables,
)
from ssl_cotrain.pipeline.round_metrics import RoundRow
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.pipeline.run_report import write_report
from ssl_cotrain.pipeline.stages import TrainingOutput, evaluate_splits
from ssl_cotrain.pipeline.stored_model import save_model
from ssl_cotrain.reporting.tensorboard import write_events
from ssl_cotrain.storage.atomic import write_text
from ssl_cotrain.storage.csv_table import format_records, write_csv
from ssl_cotrain.storage.workdir import (
    LABELS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    RESULT_FILE,
    ROUNDS_FILE,
    SUGGESTIONS_FILE,
)
from ssl_cotrain.training.sharding import is_primary_host

# A class has collapsed below this fraction of the mean class size, if that mean is large enough.
_COLLAPSED_CLASS_FRACTION, _MIN_MEAN_CLASS_SIZE = 0.02, 10
_MAX_OOD_FRACTION = (
    2.5 * OOD_FALSE_POSITIVE_RATE
)  # Below it, the flagged images may all be inliers.
_MAX_ACCURACY_DROP = 0.05
_CURVE_DECIMALS = 5


def _list_selection_warnings(output: TrainingOutput) -> list[str]:
    warnings = []
    coverage, classes = output.rounds[-1]["pseudo_coverage"], np.array(output.model.classes)
    if not len(output.data.labeled.indices):
        warnings.append(
            "The labels come from the class names alone, and nothing has checked them. Audit the run, or label a few images."
        )
    if coverage is None:
        warnings.append("The pool is empty, so the model was trained on the labels alone.")
    elif coverage in (0, 1):
        warnings.append(f"{'Every' if coverage else 'No'} pool image passed the criterion.")

    if np.any(output.selection.is_ood) and np.mean(output.selection.is_ood) > _MAX_OOD_FRACTION:
        warnings.append(
            f"{np.mean(output.selection.is_ood):.0%} of the pool is unlike every labelled image and "
            "was not accepted. It may belong to no class: see suggestions.csv."
        )

    class_sizes = np.bincount(output.selection.predictions.labels, minlength=len(classes))
    is_collapsed = class_sizes < _COLLAPSED_CLASS_FRACTION * class_sizes.mean()
    if class_sizes.mean() >= _MIN_MEAN_CLASS_SIZE and is_collapsed.any():
        warnings.append(
            "The pseudo-labels may have collapsed: almost no pool image is labelled "
            f"{format_truncated_list(classes[is_collapsed])}."
        )
    return warnings


def _list_accuracy_warnings(rounds: list[RoundRow]) -> list[str]:
    warnings = []
    for split in ("validation", "test"):
        accuracies = [row[f"{split}_accuracy"] for row in rounds]
        if accuracies[-1] is not None and max(accuracies) - accuracies[-1] > _MAX_ACCURACY_DROP:
            warnings.append(
                f"Training may have collapsed: {split} accuracy fell from {max(accuracies):.1%} in "
                f"round {np.argmax(accuracies)} to {accuracies[-1]:.1%}."
            )
    return warnings


def summarize_run(plan: RunPlan, output: TrainingOutput, workdir: Path) -> Result:
    """Measures the final model.

    Args:
        plan: The run's config and data.
        output: From `train_model`.
        workdir: Where the run is.

    Returns:
        The content of `result.json`, apart from `seconds`.
    """
    dataset, last_row = plan.dataset, output.rounds[-1]
    splits = evaluate_splits(plan, output)
    calibration_error = pool_accuracy = precision_curve = None
    if first_split := next(iter(splits.values()), None):
        calibration_error = compute_calibration_error(
            first_split.confidence, first_split.is_correct
        )
    if pool := splits.get("pool"):
        pool_accuracy = compute_mean(pool.is_correct)
        precisions = compute_precision_at_coverage(pool.confidence, pool.is_correct)
        precision_curve = precisions.round(_CURVE_DECIMALS).tolist()
    return Result(
        workdir,
        test_accuracy=last_row["test_accuracy"],
        validation_accuracy=last_row["validation_accuracy"],
        pool_accuracy=pool_accuracy,
        estimated_accuracy=estimate_accuracy(
            output.selection.predictions.confidence, output.ood_scores
        ),
        basic_accuracy=output.rounds[0]["test_accuracy"],
        pseudo_precision=last_row["pseudo_precision"],
        pseudo_coverage=last_row["pseudo_coverage"],
        calibration_error=calibration_error,
        calibrated_on=output.calibrated_on,
        precision_curve=precision_curve,
        test_duplicates=dataset.test_duplicates,
        labels=len(dataset.labeled_indices),
        pool=len(dataset.pool_indices),
        steps=last_row["step"],
        devices=jax.device_count(),
        resumed_from_step=output.resumed_from_step,
        skipped=list(map(str, dataset.skipped_ids)),
        warnings=_list_selection_warnings(output) + _list_accuracy_warnings(output.rounds),
    )


def write_first_suggestions(plan: RunPlan, workdir: Path) -> Result:
    """For data with no labels, writes which images to label first. Nothing is trained."""
    images, pool_indices = plan.dataset.train, plan.dataset.pool_indices
    inputs = plan.encoder.encode(images.values, images.digests)
    ids = images.ids[pool_indices[suggest_pool_positions(plan, inputs.main)]]
    if is_primary_host():
        write_review_table(workdir / SUGGESTIONS_FILE, ids, np.full(len(ids), None))
    return Result(workdir, pool=len(pool_indices))


def _write_rounds(path: Path, rounds: list[RoundRow]) -> None:
    rows = [{**row, "class_mix": " ".join(map(str, row["class_mix"]))} for row in rounds]
    write_text(path, format_records(rows))
    write_events(path.parent, rounds)


def _write_pool_labels(path: Path, plan: RunPlan, output: TrainingOutput) -> None:
    dataset, predictions = plan.dataset, output.selection.predictions
    columns = Predictions(
        ids=dataset.train.ids[dataset.pool_indices],
        top_labels=np.array(dataset.classes, object)[predictions.labels, None],
        top_confidence=predictions.confidence[:, None],
        accepted=output.selection.accepted_labels == predictions.labels,
        ood_score=output.ood_scores,
    ).to_dict()
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, tuple(columns), rows)


def write_artifacts(plan: RunPlan, output: TrainingOutput, result: Result, workdir: Path) -> None:
    """Writes the model, the tables and the report. In a finished run, only those that are missing.

    Args:
        plan: The run's config and data.
        output: From `train_model`.
        result: From `summarize_run`.
        workdir: Where the files go.
    """
    is_finished = (workdir / RESULT_FILE).exists()
    selection = select_for_review(plan, output)
    write_review_tables(plan, output, selection, workdir)
    writers: dict[str, Callable[[Path], None]] = {
        MODEL_FILE: lambda path: save_model(output.model, path),
        ROUNDS_FILE: lambda path: _write_rounds(path, output.rounds),
        LABELS_FILE: lambda path: _write_pool_labels(path, plan, output),
        REPORT_FILE: lambda path: write_report(path, plan, output, result, selection),
    }
    for name, write_file in writers.items():
        if not (is_finished and (workdir / name).exists()):
            write_file(workdir / name)
