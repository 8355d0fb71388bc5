"""Compares a filled-in review table with the predictions that it samples. Imports no JAX."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import ClassName, Json
from ssl_cotrain.data import label_table
from ssl_cotrain.data.class_names import NONE_ANSWER, SKIP_ANSWER, ClassIndex, get_class_key
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.evaluation.sampling import (
    SamplingDesign,
    build_sampling_design,
    estimate_stratified_accuracy,
    is_drawn_by_design,
)

AuditReport = dict[str, Json]  # The content of `audit.json`.

_MIN_CLASS_ACCURACY = 0.5


@dataclasses.dataclass(frozen=True)
class Population:
    """The predictions that a sample is drawn from.

    Attributes:
        ids: `[population_size]` image ids.
        labels: `[population_size]` predicted class names.
        confidence: `[population_size]`, if the table has that column.
        accepted: `[population_size]` booleans, if the table has that column.
        ood_scores: `[population_size]`, if the table has that column; NaN where unknown.
        seed: The seed with which the sample was drawn.
    """

    ids: list[str]
    labels: np.ndarray
    confidence: np.ndarray | None
    accepted: np.ndarray | None
    ood_scores: np.ndarray | None
    seed: int

    @functools.cached_property
    def design(self) -> SamplingDesign:
        return build_sampling_design(self.labels, self.seed)

    @functools.cached_property
    def classes(self) -> list[str]:
        """The predicted classes, in the order of the strata."""
        return np.unique(self.labels).tolist()

    @functools.cached_property
    def index_by_id(self) -> dict[str, int]:
        return {image_id: index for index, image_id in enumerate(self.ids)}

    @functools.cached_property
    def _resolve_id(self) -> Callable[[str], list[int]]:
        return label_table.build_id_resolver(self.ids)

    def find_indices(self, name: str) -> list[int]:
        """Returns the images that `name` may mean. Exact ids avoid the slow inexact index."""
        return [self.index_by_id[name]] if name in self.index_by_id else self._resolve_id(name)

    def drop_ids(self, ids: Collection[str]) -> "Population":
        """Returns the population without those images."""
        keep = np.array([image_id not in ids for image_id in self.ids], bool)
        return Population(
            [image_id for image_id in self.ids if image_id not in ids],
            self.labels[keep],
            None if self.confidence is None else self.confidence[keep],
            None if self.accepted is None else self.accepted[keep],
            None if self.ood_scores is None else self.ood_scores[keep],
            self.seed,
        )


def read_population(path: Path, seed: int) -> Population:
    """Reads `labels.csv` or the output of `predict`."""
    columns = label_table.read_columns(path, ("id", "label"))

    def parse_numbers(name: str) -> np.ndarray | None:
        if name not in columns:
            return None
        try:
            return np.array([float(cell or "nan") for cell in columns[name]])
        except ValueError as error:
            raise UserError(f"{path}: the column {name} must hold numbers: {error}.") from error

    accepted = None
    if "accepted" in columns:
        accepted = np.array([cell.lower() == "true" for cell in columns["accepted"]], bool)
    return Population(
        ids=columns["id"],
        labels=np.array(columns["label"], str),
        confidence=parse_numbers("confidence"),
        accepted=accepted,
        ood_scores=parse_numbers("ood_score"),
        seed=seed,
    )


class CheckedSample(NamedTuple):
    """The rows of a review table that count, as indices into the population.

    Attributes:
        listed_indices: `[num_listed]` rows of the random sample, answered or not.
        checked_indices: `[num_checked]` rows answered with a class or `(none)`.
        is_correct: `[num_checked]`, whether the answer is the predicted class.
        skipped_indices: `[num_skipped]` rows answered with `(skip)`.
        excluded_count: Answered rows that were trained on or actively chosen.
        unknown_classes: For each answer that is no known class, its first entry.
    """

    listed_indices: np.ndarray
    checked_indices: np.ndarray
    is_correct: np.ndarray
    skipped_indices: np.ndarray
    excluded_count: int
    unknown_classes: dict[str, label_table.Entry]


def _remove_suggested(
    population: Population, listed_indices: np.ndarray, suggested_ids: Collection[str]
) -> np.ndarray:
    """Removes actively chosen rows, but not suggestions that the random sample drew as well."""
    is_suggested = np.array([population.ids[i] in suggested_ids for i in listed_indices], bool)
    if is_suggested.all() and len(listed_indices) < len(population.ids):
        return listed_indices[:0]
    return listed_indices[~is_suggested | is_drawn_by_design(population.design, listed_indices)]


def read_checked_sample(
    path: Path,
    population: Population,
    *,
    classes: Sequence[ClassName] = (),
    suggested_ids: Collection[str] = (),
    trained_ids: Collection[str] = (),
) -> CheckedSample:
    """Reads a review table.

    Args:
        path: The table.
        population: The predictions that it samples.
        classes: Known classes besides the predicted ones.
        suggested_ids: Images that were actively chosen, which would bias the estimate.
        trained_ids: Images whose labels the model was given. They are not in `population`.

    Returns:
        The rows that count.

    Raises:
        UserError: If a row names no image, has two answers, or has another model's prediction.
    """
    table = label_table.read_table(path)
    if not table.is_review:
        raise UserError(f"{path} needs the columns of review.csv: id, label and correct_label.")
    class_index = ClassIndex([*population.classes, *classes])

    def resolve_answer(entry: label_table.Entry) -> label_table.Entry:
        answer = None if entry.label is None else class_index.resolve_label(entry.label)
        return entry._replace(label=None if answer is None else str(answer))

    entries = list(map(resolve_answer, table.entries))
    trained_count = sum(entry.label is not None and entry.file in trained_ids for entry in entries)
    entries = [entry for entry in entries if entry.file not in trained_ids]
    answered = label_table.match_entries(
        table._replace(entries=entries), population.find_indices, population.ids
    )
    if stale_lines := [
        entry.line
        for index, entry in answered.items()
        if entry.predicted
        and get_class_key(entry.predicted) != get_class_key(population.labels[index])
    ]:
        raise UserError(
            f"{path}, rows {format_truncated_list(stale_lines)}: label is not what this run "
            "predicted. Is it another run's sample?"
        )

    matches = (population.find_indices(entry.file) for entry in entries)
    listed = np.unique([match[0] for match in matches if len(match) == 1]).astype(int)
    listed = _remove_suggested(population, listed, suggested_ids)
    answers = {index: str(answered[index].label) for index in listed if index in answered}
    checked = {index: answer for index, answer in answers.items() if answer != SKIP_ANSWER}
    return CheckedSample(
        listed_indices=listed,
        checked_indices=np.array(list(checked), int),
        is_correct=np.array([population.labels[i] == label for i, label in checked.items()], bool),
        skipped_indices=np.array([index for index in answers if index not in checked], int),
        excluded_count=trained_count + len(answered) - len(answers),
        unknown_classes={
            answer: answered[index]
            for index, answer in reversed(checked.items())
            if answer != NONE_ANSWER and class_index.find_class(answer) is None
        },
    )


def estimate_subset(
    population: Population, sample: CheckedSample, mask: np.ndarray | None = None
) -> dict[str, Json]:
    """Estimates the accuracy of a part of the population.

    Args:
        population: The predictions.
        sample: Their checked rows.
        mask: `[population_size]` booleans that select the part; None selects all.

    Returns:
        An entry of `audit.json`.
    """
    mask = np.ones(len(population.ids), bool) if mask is None else mask
    is_included = mask[sample.checked_indices]
    estimate = estimate_stratified_accuracy(
        population.design.strata[mask],
        (mask.cumsum() - 1)[sample.checked_indices[is_included]],
        sample.is_correct[is_included],
    )
    return {
        "images": int(mask.sum()),
        "checked": estimate.checked_count,
        "estimated_accuracy": estimate.accuracy,
        "interval": estimate.interval and list(estimate.interval),
        **({} if estimate.interval else {"note": "too few checked"}),
    }


def summarize_sample(population: Population, sample: CheckedSample) -> AuditReport:
    """Returns the accuracy of all labels, the accepted ones and each class, with warnings."""
    report = estimate_subset(population, sample)
    if population.accepted is not None:
        report["accepted"] = estimate_subset(population, sample, population.accepted)
    report["classes"] = {
        name: estimate_subset(population, sample, population.design.strata == stratum)
        for stratum, name in enumerate(population.classes)
    }
    warnings = [
        f"Most labels of the class {name!r} are wrong."
        for name, entry in report["classes"].items()
        if entry["interval"] and entry["estimated_accuracy"] < _MIN_CLASS_ACCURACY
    ]
    if sample.unknown_classes:
        names = format_truncated_list(sorted(sample.unknown_classes))
        warnings.append(f"Counted as wrong, but no predicted class has the name: {names}.")
    if sample.excluded_count:
        warnings.append(
            f"Rows that were trained on or actively chosen do not count: {sample.excluded_count}."
        )
    if len(sample.skipped_indices):
        warnings.append(
            "Skipped rows are left out of the accuracy, and count as wrong for --precision: "
            f"{len(sample.skipped_indices)}."
        )
    return report | {"warnings": warnings}
