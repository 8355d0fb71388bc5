"""The tables that a person fills in: `review.csv`, `suggestions.csv` and `label_errors.csv`."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import numpy as np

from ssl_cotrain.data.label_table import read_columns
from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.sampling import build_sampling_design, draw_stratified_sample
from ssl_cotrain.storage.csv_table import write_csv

ANSWER_COLUMN = "correct_label"
REVIEW_COLUMNS = ("id", "label", ANSWER_COLUMN)
# The complete list of classes, in the format of `--classes`, once the answers add a class.
CLASSES_FILE = "review_classes.txt"
_LOCK_FILE = ".review.lock"
_LOCK_TIMEOUT_SECONDS = 10

Row = dict[str, str]


def write_review_table(path: Path, ids: np.ndarray, labels: np.ndarray) -> None:
    """Writes `[num_rows]` ids and predicted labels, unless `path` exists and may hold answers."""
    if not path.exists():
        rows = zip(ids.tolist(), labels.tolist(), [None] * len(ids), strict=True)
        write_csv(path, REVIEW_COLUMNS, rows)


def write_review_sample(
    path: Path, ids: np.ndarray, labels: np.ndarray, size: int, seed: int
) -> None:
    """Writes a random sample, stratified by predicted label, as a review table.

    Args:
        path: The table. An existing file is kept.
        ids: `[population_size]` image ids.
        labels: `[population_size]` predicted class names.
        size: The number of rows, unless the classes' minimums add up to more.
        seed: The run's seed, with which `audit` can extend the sample.
    """
    indices = draw_stratified_sample(build_sampling_design(labels.astype(str), seed), size)
    write_review_table(path, ids[indices], labels[indices])


def read_review_rows(path: Path) -> list[Row]:
    """Returns a review table's rows with all their columns; none if the file does not exist."""
    if not path.exists():
        return []
    columns = read_columns(path, REVIEW_COLUMNS)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def write_review_rows(path: Path, rows: Iterable[Row]) -> None:
    """Replaces a review table atomically. Columns that a person has added are kept."""
    rows = list(rows)
    header = list(rows[0]) if rows else REVIEW_COLUMNS
    write_csv(path, header, ([row.get(name) for name in header] for row in rows))


@contextlib.contextmanager
def lock_review_tables(workdir: Path) -> Iterator[None]:
    """Admits one process at a time to read, change and replace a workdir's review tables."""
    lock = filelock.FileLock(workdir / _LOCK_FILE, timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        lock.acquire()
    except OSError as error:
        raise UserError(f"Cannot lock the review tables in {workdir}: {error}") from error
    try:
        yield
    finally:
        lock.release()
