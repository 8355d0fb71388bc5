"""One run's review queues. The tables in the workdir are the only store of answers."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.array_types import Json
from ssl_cotrain.data.class_names import (
    MARKERS,
    ClassIndex,
    normalize_class_name,
)
from ssl_cotrain.data.run_images import open_run_images
from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.audit import estimate_subset, read_checked_sample, read_population
from ssl_cotrain.evaluation.review_table import (
    ANSWER_COLUMN,
    CLASSES_FILE,
    Row,
    lock_review_tables,
    read_review_rows,
    write_review_rows,
)
from ssl_cotrain.pipeline.result import read_result
from ssl_cotrain.storage.atomic import write_text
from ssl_cotrain.storage.workdir import (
    LABEL_ERRORS_FILE,
    LABELS_FILE,
    RESULT_FILE,
    REVIEW_FILE,
    SUGGESTIONS_FILE,
    read_record,
)

QUEUE_FILES = {
    "audit": REVIEW_FILE,
    "suggestions": SUGGESTIONS_FILE,
    "label_errors": LABEL_ERRORS_FILE,
}
_MAX_CLASS_NAME_LENGTH = 200

Tables = dict[str, list[Row]]  # By queue.


class AnswerChange(NamedTuple):
    """Replaces the answer `previous` for an image. None means no answer."""

    image_index: int
    previous: str | None
    answer: str | None


class ConflictError(UserError):
    """A request was made on a state that has since changed."""


class ReviewSession:
    """Reads and writes the answers of one run. Calls must not overlap.

    Args:
        workdir: A finished run, or one that had no labels and wrote only suggestions.

    Attributes:
        images: The run's images and given labels.
        image_ids: The images that have appeared in a queue. The page refers to them by index.
        result: The run's result, if it has a model.
        population: Its predictions on the pool, likewise.
    """

    def __init__(self, workdir: Path) -> None:
        config = read_record(workdir)["config"]
        has_model = (workdir / RESULT_FILE).exists()
        if not (has_model or (workdir / SUGGESTIONS_FILE).exists()):
            raise UserError(f"{workdir} has not finished. Repeat its train command first.")
        self.workdir = workdir
        self.images = open_run_images(workdir)
        self.image_ids: list[str] = []
        self.result = read_result(workdir) if has_model else None
        self.population = (
            read_population(workdir / LABELS_FILE, config["seed"]) if has_model else None
        )
        self._index_by_id: dict[str, int] = {}
        predicted_classes = self.population.classes if self.population else []
        self._run_classes = ClassIndex([*map(str, self.images.classes), *predicted_classes]).classes

    def read_tables(self) -> Tables:
        """Reads the tables anew, as `audit`, an editor or another server may have changed them."""
        return {queue: read_review_rows(self.workdir / name) for queue, name in QUEUE_FILES.items()}

    def index_classes(self, tables: Tables) -> ClassIndex:
        """Returns the run's classes, followed by those that the answers add."""
        class_index = ClassIndex(self._run_classes)
        for cell in dict.fromkeys(row[ANSWER_COLUMN] for rows in tables.values() for row in rows):
            if (label := class_index.resolve_label(cell)) is not None and label not in MARKERS:
                class_index.add_classes([label])
        return class_index

    def list_items(self, tables: Tables) -> dict[str, list[dict[str, Json]]]:
        """Returns each queue's images, with their predictions and answers."""
        class_index = self.index_classes(tables)
        return {
            queue: [self._describe_row(row, class_index) for row in rows]
            for queue, rows in tables.items()
        }

    def _describe_row(self, row: Row, class_index: ClassIndex) -> dict[str, Json]:
        image_id, population, confidence = row["id"], self.population, math.nan
        if image_id not in self._index_by_id:
            self._index_by_id[image_id] = len(self.image_ids)
            self.image_ids.append(image_id)
        if population and population.confidence is not None and image_id in population.index_by_id:
            confidence = population.confidence[population.index_by_id[image_id]]
        given_label = self.images.labels.get(image_id)
        return {
            "index": self._index_by_id[image_id],
            "id": image_id,
            "label": class_index.resolve_label(row["label"]),
            "given_label": None if given_label is None else str(given_label),
            "confidence": None if math.isnan(confidence) else confidence,
            "answer": class_index.resolve_label(row[ANSWER_COLUMN]),
        }

    def _estimate_accuracy(self, tables: Tables) -> dict[str, Json]:
        if self.population is None:
            return {}
        try:
            sample = read_checked_sample(
                self.workdir / REVIEW_FILE,
                self.population,
                suggested_ids={row["id"] for row in tables["suggestions"]},
                trained_ids=self.images.labels,
            )
        except UserError as error:
            return {"error": str(error)}
        return estimate_subset(self.population, sample)

    def get_state(self) -> dict[str, Json]:
        """Returns all that the page shows of this run."""
        tables = self.read_tables()
        return {
            "workdir": str(self.workdir.resolve()),
            "has_model": self.result is not None,
            "estimated_accuracy": self.result and self.result.estimated_accuracy,
            "classes": self.index_classes(tables).classes,
            "queues": self.list_items(tables),
            "audit": self._estimate_accuracy(tables),
        }

    def save_answers(self, queue: str, changes: Sequence[AnswerChange]) -> None:
        """Writes answers to every table that lists their images. They are on disk on return.

        Args:
            queue: The queue in which the answers were given.
            changes: The answers.

        Raises:
            ConflictError: If an answer has changed since the page read it. Nothing is written.
            UserError: If an answer cannot be a class name.
        """
        with lock_review_tables(self.workdir):
            tables = self.read_tables()
            class_index = self.index_classes(tables)
            items = {item["index"]: item for item in self.list_items(tables)[queue]}
            answers = {}
            for index, previous, answer in changes:
                if index not in items or items[index]["answer"] not in (previous, answer):
                    raise ConflictError("Not saved: another tab has changed these answers.")
                answers[items[index]["id"]] = _validate_answer(answer, class_index)
            self._write_answers(tables, queue, answers)
            self.write_classes(tables)

    def _write_answers(self, tables: Tables, queue: str, answers: Mapping[str, str]) -> None:
        # Old answers leave the other tables first, so that a kill leaves no two that disagree.
        other_queues = [name for name in tables if name != queue]
        steps: list[tuple[str, Mapping[str, str]]]
        steps = [(name, dict.fromkeys(answers, "")) for name in other_queues]
        steps += [(name, answers) for name in (queue, *other_queues)]
        for name, cells in steps:
            rows = [
                row | {ANSWER_COLUMN: cells[row["id"]]} if row["id"] in cells else row
                for row in tables[name]
            ]
            if rows != tables[name]:
                write_review_rows(self.workdir / QUEUE_FILES[name], rows)
                tables[name] = rows

    def write_classes(self, tables: Tables) -> Path | None:
        """Lists all classes in a file for `--classes`, if the answers add any.

        That confirms a new name which resembles an old one, and would be rejected as a typo.

        Returns:
            The file, or None if the run's own classes suffice.
        """
        classes, path = self.index_classes(tables).classes, self.workdir / CLASSES_FILE
        if len(classes) == len(self._run_classes) or len(classes) == 1:
            return None
        descriptions = self.images.class_descriptions
        lines = (f"{name}: {descriptions.get(str(name), '')}".rstrip(": ") for name in classes)
        write_text(path, "\n".join(lines) + "\n")
        return path


def _validate_answer(answer: str | None, class_index: ClassIndex) -> str:
    """Returns the cell for an answer: a known class in its own spelling, a marker or a new name."""
    if answer is None:
        return ""
    if (known := class_index.find_class(answer)) is not None:
        return str(known)
    name = normalize_class_name(answer)
    if (label := class_index.resolve_label(name)) is None:
        raise UserError(f"{name!r} means no label in a table. Use No class or Skip, or rename it.")
    if not name.isprintable() or len(name) > _MAX_CLASS_NAME_LENGTH or ": " in f"{name} ":
        raise UserError(
            f"A new class name must be one line of at most {_MAX_CLASS_NAME_LENGTH} characters, "
            "and no word in it may end in a colon."
        )
    return str(label)
