"""`audit`: measures a run's labels from a checked sample, and certifies a threshold."""

import contextlib
import os
from pathlib import Path

import numpy as np

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.data.class_names import ClassIndex, parse_classes
from ssl_cotrain.data.label_table import read_table
from ssl_cotrain.data.run_images import RunImages, open_run_images
from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.audit import (
    AuditReport,
    CheckedSample,
    Population,
    read_checked_sample,
    read_population,
    summarize_sample,
)
from ssl_cotrain.evaluation.certified_threshold import read_certified_threshold
from ssl_cotrain.evaluation.review_table import (
    CLASSES_FILE,
    lock_review_tables,
    read_review_rows,
    write_review_rows,
)
from ssl_cotrain.evaluation.sampling import is_drawn_by_design
from ssl_cotrain.reporting.audit_summary import add_audit_to_report
from ssl_cotrain.storage.atomic import write_json
from ssl_cotrain.storage.workdir import (
    AUDIT_FILE,
    FORMAT_VERSION,
    LABELS_FILE,
    REVIEW_FILE,
    SUGGESTIONS_FILE,
    read_record,
)

# A table of predictions is of the training data if it has this fraction of the training ids.
_MIN_SHARED_ID_FRACTION = 0.9


def audit(
    workdir: PathLike,
    review: PathLike,
    predictions: PathLike | None = None,
    precision: float | None = None,
) -> AuditReport:
    """Estimates how many labels are correct, writes `audit.json`, and adds it to `report.html`.

    Args:
        workdir: A finished run.
        review: Its `review.csv`, with `correct_label` filled in for the rows that were checked.
        predictions: The output of `predict`, if the sample is of that and not of the run's pool.
        precision: In (0, 1). If given, also certifies the lowest confidence above which that
            fraction of the labels is correct. If the sample is too small, rows are added to it.

    Returns:
        The content of `audit.json`.
    """
    if precision is not None and not 0 < precision < 1:
        raise UserError(f"--precision must be between 0 and 1, such as 0.95, got {precision:g}.")
    workdir, review = Path(workdir), Path(review)
    seed = read_record(workdir)["config"]["seed"]
    population = read_population(Path(predictions or workdir / LABELS_FILE), seed)
    population, sample = _read_sample(workdir, review, population, is_pool=predictions is None)

    report = {"format_version": FORMAT_VERSION, **summarize_sample(population, sample)}
    if predictions is not None:
        report["predictions"] = os.fspath(predictions)
    if precision is not None:
        tables = [review] if predictions else [review, workdir / REVIEW_FILE]
        report |= _certify_threshold(workdir, tables, population, sample, precision)
        if not is_drawn_by_design(population.design, sample.listed_indices).all():
            report["warnings"].append(
                f"{review} has rows that ssl-cotrain did not draw. A certified threshold holds "
                "only if they were chosen at random within each predicted class."
            )
    if not report.get("certified") and read_certified_threshold(workdir) is not None:
        report["warnings"].append("The threshold that the last audit certified no longer applies.")
    write_json(workdir / AUDIT_FILE, report)
    add_audit_to_report(workdir)
    return report


def _find_trained_ids(images: RunImages, population: Population) -> set[str]:
    """Returns the ids under which a table of `predict` lists images whose labels were given."""
    shared_count = sum(image_id in population.index_by_id for image_id in images.ids)
    if shared_count >= _MIN_SHARED_ID_FRACTION * len(images.ids):
        return set(images.labels)
    paths = {os.path.abspath(path) for path in map(images.get_path, images.labels) if path}
    return {image_id for image_id in population.ids if os.path.abspath(image_id) in paths}


def _read_sample(
    workdir: Path, review: Path, population: Population, is_pool: bool
) -> tuple[Population, CheckedSample]:
    """Returns the population without the labelled images, and its checked random sample."""
    classes, trained_ids = population.classes, set()
    with contextlib.suppress(UserError):  # An audit does not need the images, which may have moved.
        images = open_run_images(workdir)
        classes = [*classes, *map(str, images.classes)]
        trained_ids = set(images.labels) if is_pool else _find_trained_ids(images, population)
    if (workdir / CLASSES_FILE).exists():
        classes = [*classes, *parse_classes(str(workdir / CLASSES_FILE))]
    has_suggestions = is_pool and (workdir / SUGGESTIONS_FILE).exists()
    suggestions = read_table(workdir / SUGGESTIONS_FILE).entries if has_suggestions else []
    population = population.drop_ids(trained_ids)
    sample = read_checked_sample(
        review,
        population,
        classes=classes,
        suggested_ids={entry.file for entry in suggestions},
        trained_ids=trained_ids,
    )
    for name, entry in sample.unknown_classes.items():
        try:
            ClassIndex(classes).check_new_class(
                name, f"{review}, row {entry.line}", entry.predicted
            )
        except UserError as error:
            raise UserError(f"{error} For audit, list them in {workdir / CLASSES_FILE}.") from error
    if len(sample.checked_indices):
        return population, sample
    if sample.excluded_count:
        raise UserError(
            f"The checked rows of {review} were trained on or actively chosen, so they do not "
            f"measure the accuracy. Check the random sample in {workdir / REVIEW_FILE}."
        )
    raise UserError(
        f"No row of {review} is checked. Run ssl-cotrain review, or type the true class under "
        "correct_label, even where it equals label."
    )


def _certify_threshold(
    workdir: Path,
    tables: list[Path],
    population: Population,
    sample: CheckedSample,
    precision: float,
) -> AuditReport:
    """Returns the certification's fields of `audit.json`. Adds any required rows to `tables`."""
    # These import scipy.stats and JAX, which are slow to load.
    from ssl_cotrain.evaluation.certification import certify_precision
    from ssl_cotrain.evaluation.ood_detection import OOD_THRESHOLD

    if population.confidence is None or np.isnan(population.confidence).any():
        raise UserError("--precision requires a confidence for every prediction.")
    max_ood_score, is_eligible = None, np.ones(len(population.ids), bool)
    if (
        read_record(workdir)["config"]["select"]["reject_strays"]
        and population.ood_scores is not None
    ):
        max_ood_score, is_eligible = OOD_THRESHOLD, ~(population.ood_scores > OOD_THRESHOLD)
    # Leaving out the images that were hard to judge would overstate the precision.
    outcome = certify_precision(
        population.design,
        population.confidence,
        np.concatenate([sample.checked_indices, sample.skipped_indices]),
        np.pad(sample.is_correct, (0, len(sample.skipped_indices))),
        sample.listed_indices,
        precision,
        is_eligible,
    )
    fields = {"requested_precision": precision, "counted_row_count": outcome.counted_row_count}
    if (threshold := outcome.threshold) is not None:
        coverage = float(np.mean(is_eligible & (population.confidence >= threshold)))
        certified = {"precision": precision, "threshold": threshold, "coverage": coverage}
        return fields | {"certified": certified, "max_ood_score": max_ood_score}
    if outcome.is_attainable:
        with lock_review_tables(workdir):
            for path in tables:
                _append_rows(path, population, outcome.additional_indices)
    return fields | {
        "certified": None,
        "additional_row_count": len(outcome.additional_indices),
        "is_attainable": outcome.is_attainable,
    }


def _append_rows(path: Path, population: Population, indices: np.ndarray) -> None:
    rows = read_review_rows(path)
    listed = {index for row in rows for index in population.find_indices(row["id"])}
    if new_rows := [
        {"id": population.ids[index], "label": population.labels[index], "correct_label": ""}
        for index in indices
        if index not in listed
    ]:
        write_review_rows(path, rows + new_rows)
