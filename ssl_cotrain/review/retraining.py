"""Warm-starts a new run on the answers, in a subprocess, and summarizes what changed."""

import collections
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from ssl_cotrain.array_types import Json
from ssl_cotrain.data.class_names import SKIP_ANSWER
from ssl_cotrain.errors import UserError
from ssl_cotrain.review.session import QUEUE_FILES, ReviewSession

_WORKDIR_SUFFIX_PATTERN = re.compile(r"-retrain\d+$")
_PROGRESS_PATTERN = re.compile(r"(?P<stage>[\w ]+): +(?P<percent>\d+)%\|")
_MAX_TRANSITIONS = 5


def _create_next_workdir(workdir: Path) -> Path:
    """Creates the first free `NAME-retrainN` beside `workdir`."""
    name = _WORKDIR_SUFFIX_PATTERN.sub("", workdir.name)
    candidates = (workdir.with_name(f"{name}-retrain{number}") for number in itertools.count(1))
    path = next(path for path in candidates if not path.exists())
    try:
        path.mkdir()
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}.") from error
    return path


class TrainingProcess:
    """A running `ssl-cotrain train --from`. The server itself then needs no JAX and no device.

    Args:
        session: The source run, whose answered tables become `--labels`.
        config: The value of `--config`, for a run that was trained with a user's code.

    Attributes:
        workdir: The new run.
    """

    def __init__(self, session: ReviewSession, config: str | None = None) -> None:
        source, tables = session.workdir.resolve(), session.read_tables()
        flags = [
            f"--labels={source / QUEUE_FILES[queue]}"
            for queue, items in session.list_items(tables).items()
            if any(item["answer"] is not None for item in items)
        ]
        if not flags:
            raise UserError("There are no answers to train on yet.")
        if classes_path := session.write_classes(tables):
            flags.append(f"--classes={classes_path.resolve()}")
        if config:
            flags.append(f"--config={config}")
        self.workdir = _create_next_workdir(source)
        flags += [f"--from={source}", f"--workdir={self.workdir}"]
        self._log_directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._log_directory.name) / "train.log"
        self._start_time = time.monotonic()
        with self._log_path.open("wb") as log_file:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "ssl_cotrain", "train", *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log_file,
            )

    def get_status(self) -> dict[str, Json]:
        """Returns the `status`, a `message`, and while it is running the `progress` or None."""
        exit_status = self._process.poll()
        if exit_status == 0:
            return {"status": "finished"}
        log = self._log_path.read_text(encoding="utf-8", errors="replace").strip()
        if exit_status is not None:
            _, prefix, error = log.rpartition("error: ")
            last_line = log.rpartition("\n")[2]
            message = error if prefix else f"train exited with status {exit_status}. {last_line}"
            return {"status": "failed", "message": message}
        stage, percent = (_PROGRESS_PATTERN.findall(log) or [("Preparing", 0)])[-1]
        message = f"{stage}, {time.monotonic() - self._start_time:.0f} s so far"
        return {"status": "running", "message": message, "progress": int(percent) / 100 or None}

    def close(self) -> None:
        """Ends the process if it is still running, and removes its workdir if that is empty."""
        self._process.terminate()
        self._process.wait()
        self._log_directory.cleanup()
        if self.workdir.is_dir() and {path.name for path in self.workdir.iterdir()} <= {".lock"}:
            (self.workdir / ".lock").unlink(missing_ok=True)
            self.workdir.rmdir()


def _count_transitions(pairs: Iterable[tuple[str, str]]) -> list[dict[str, Json]]:
    counts = collections.Counter((source, target) for source, target in pairs if source != target)
    return [
        {"source": source, "target": target, "count": count}
        for (source, target), count in counts.most_common(_MAX_TRANSITIONS)
    ]


def _get_predictions(session: ReviewSession) -> dict[str, str]:
    population = session.population
    return dict(zip(population.ids, population.labels.tolist(), strict=True)) if population else {}


def summarize_retraining(before: ReviewSession, after: ReviewSession) -> dict[str, Json]:
    """Compares a run with the one that was warm-started from it.

    Args:
        before: The source run.
        after: The new run.

    Returns:
        Both runs' estimated accuracy and label count; the source run's audited accuracy; how the
        predictions changed on the images in both pools; and the most frequent corrections.
    """
    old_labels, new_labels = _get_predictions(before), _get_predictions(after)
    pairs = [(label, new_labels[key]) for key, label in old_labels.items() if key in new_labels]
    state = before.get_state()
    queues = state["queues"]
    corrections = {
        item["id"]: (item["label"], item["answer"])
        for item in queues["audit"] + queues["suggestions"]
        if item["label"] is not None and item["answer"] not in (None, SKIP_ANSWER)
    }
    return {
        "estimated_accuracy": [
            session.result and session.result.estimated_accuracy for session in (before, after)
        ],
        "audited_accuracy": state["audit"].get("estimated_accuracy"),
        "label_count": [len(session.images.labels) for session in (before, after)],
        "compared_count": len(pairs),
        "changed_count": sum(old != new for old, new in pairs),
        "changes": _count_transitions(pairs),
        "confusions": _count_transitions(corrections.values()),
        "warnings": after.result.warnings if after.result else [],
    }
