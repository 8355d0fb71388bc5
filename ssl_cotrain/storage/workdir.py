"""The files of a run, their format version, and the lock that admits one writer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.storage.atomic import PARTIAL_SUFFIX, read_json
from ssl_cotrain.storage.migrations import migrate_record

FORMAT_VERSION = 2

CONFIG_FILE = "config.json"
RESULT_FILE = "result.json"
ROUNDS_FILE = "rounds.csv"
LABELS_FILE = "labels.csv"
REVIEW_FILE = "review.csv"
SUGGESTIONS_FILE = "suggestions.csv"
LABEL_ERRORS_FILE = "label_errors.csv"
LABEL_STORE_FILE = "label_store.json"
AUDIT_FILE = "audit.json"
REPORT_FILE = "report.html"
MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
# On the same CPU these are bitwise equal, however often the run was interrupted.
DETERMINISTIC_FILES = (
    MODEL_FILE,
    ROUNDS_FILE,
    LABELS_FILE,
    REVIEW_FILE,
    SUGGESTIONS_FILE,
    REPORT_FILE,
)
_TRAINING_FILES = (
    RESULT_FILE,
    ROUNDS_FILE,
    LABELS_FILE,
    REVIEW_FILE,
    REPORT_FILE,
    MODEL_FILE,
    CHECKPOINT_FILE,
)

RunRecord = dict[str, Json]  # The content of `config.json`.


def check_version(version: Json, path: Path) -> None:
    """Raises a `UserError` if `version`, found in `path`, is not one that this release reads."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {version}; this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade ssl_cotrain to open it."
        )


def read_record(workdir: Path) -> RunRecord:
    """Returns a run's `config.json`, with the fields that its format version lacks filled in."""
    path = workdir / CONFIG_FILE
    if not path.is_file():
        raise UserError(f"{workdir} is not a run's workdir: it has no {CONFIG_FILE}.")
    record = read_json(path)
    if not isinstance(record, dict) or "format_version" not in record:
        raise UserError(f"{path} was not written by ssl_cotrain. Choose another workdir.")
    check_version(record["format_version"], path)
    return migrate_record(record)


def _list_training_files(workdir: Path) -> list[str]:
    return [name for name in _TRAINING_FILES if (workdir / name).exists()]


def has_training_state(workdir: Path) -> bool:
    """Returns whether a run has stored anything that depends on its `config.json`."""
    return (workdir / CONFIG_FILE).exists() and bool(_list_training_files(workdir))


def has_all_outputs(workdir: Path) -> bool:
    """Returns whether the run has finished, and none of its outputs has since been deleted."""
    names = [name for name in (*_TRAINING_FILES, SUGGESTIONS_FILE) if name != CHECKPOINT_FILE]
    return all((workdir / name).exists() for name in names)


def check_no_foreign_files(workdir: Path) -> None:
    """Raises a `UserError` if a new run in `workdir` would overwrite a file."""
    if names := _list_training_files(workdir):
        raise UserError(
            f"A run would overwrite {format_truncated_list(names)} in {workdir}. "
            "Choose another workdir."
        )


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Creates and locks a directory. The system releases the lock however the process ends."""
    lock = filelock.FileLock(directory / ".lock", blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"Another process is writing to {directory}.") from error
    except OSError as error:
        raise UserError(f"Cannot write to {directory}: {error.strerror}.") from error
    try:
        for partial_file in directory.glob(f".*{PARTIAL_SUFFIX}"):
            partial_file.unlink()
        yield
    finally:
        lock.release()
