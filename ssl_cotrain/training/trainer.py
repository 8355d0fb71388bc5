"""The one loop: runs the rounds of any trainer, with checkpoints and a progress bar."""

import dataclasses
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

from tqdm import tqdm

from ssl_cotrain.array_types import Json, PyTree
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.storage.checkpoint import load_arrays, restore_tree, save_arrays
from ssl_cotrain.training.inference import Predictor
from ssl_cotrain.training.preemption import DeferredTermination
from ssl_cotrain.training.pseudo_labeling import SelectionResult
from ssl_cotrain.training.sharding import assert_hosts_agree, is_primary_host
from ssl_cotrain.training.state import PseudoLabelTable

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 30
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}"
_LOG_FILE_INTERVALS = {"mininterval": 15, "maxinterval": 60}  # A terminal gets ten lines a second.
_BAR_SMOOTHING = 0.05

History = Mapping[str, Json]  # What the caller keeps in each checkpoint, beside the state.


class TrainerState(Protocol):
    """What the loop and the pipeline read of a trainer's immutable state."""

    @property
    def round(self) -> int:
        """The index of the current round."""

    @property
    def table(self) -> PseudoLabelTable:
        """The pseudo-labels selected so far."""


State = TypeVar("State", bound=TrainerState)


class RoundTrainer(Protocol[State]):
    """How a model is updated in one round: by gradient steps, or in closed form."""

    @property
    def num_rounds(self) -> int:
        """The maximum number of rounds."""

    def init_state(self) -> State:
        """Returns the state before the first round, on the host."""

    def train_round(self, state: State) -> Iterator[tuple[State, float]]:
        """Yields, at least once, a state to resume from and the fraction of the round that is done.

        A state that has already reached the end of its round is yielded unchanged.
        """

    def copy_to_host(self, state: State) -> State:
        """Returns a copy of a yielded state that later steps do not invalidate."""

    def is_last_round(self, state: State) -> bool:
        """Returns whether training ends with the current round."""

    def set_round(self, state: State, index: int) -> State:
        """Returns the state at the start of round `index`."""

    def select_pseudo_labels(
        self, state: State, predictor: Predictor, temperature: float = 1.0
    ) -> tuple[State, SelectionResult]:
        """Scores the pool, all of it in the last round, and updates the state's table."""

    def get_variables(self, state: State) -> tuple[Variables, ...]:
        """Returns the variables that each view predicts with."""

    def get_step(self, state: State) -> int:
        """Returns the number of updates since the start of the run."""

    def get_mean_losses(self, state: State) -> dict[str, float]:
        """Returns each loss term's mean over the current round, by name."""

    def serialize_state(self, state: State) -> PyTree:
        """Returns the state as a tree of arrays under explicit, stable keys."""

    def deserialize_state(self, tree: PyTree) -> State:
        """Inverts `serialize_state`."""


class RoundEnd(NamedTuple, Generic[State]):
    """The state and history to continue with, and a line of status for the progress bar."""

    state: State
    history: History
    status: str = ""


@dataclasses.dataclass(frozen=True)
class Progress(Generic[State]):
    """The content of a checkpoint.

    Attributes:
        state: The trainer's state, on the host.
        history: What `end_round` last returned.
        previous_seconds: The time that earlier processes spent on the run.
        resumed_from_step: The step at which this process took over; 0 if it started the run.
    """

    state: State
    history: History = dataclasses.field(default_factory=dict)
    previous_seconds: float = 0.0
    resumed_from_step: int = 0


def save_checkpoint(
    path: Path | None, trainer: RoundTrainer[State], progress: Progress[State], seconds: float = 0.0
) -> None:
    """Writes a checkpoint, on the primary host.

    Args:
        path: The file; None writes nothing.
        trainer: Serializes the state.
        progress: What to write.
        seconds: The time that this process has spent on the run.
    """
    if path and is_primary_host():
        metadata = {**progress.history, "seconds": progress.previous_seconds + seconds}
        save_arrays(path, trainer.serialize_state(progress.state), metadata)


def _load_checkpoint(path: Path, trainer: RoundTrainer[State]) -> Progress[State]:
    template = trainer.serialize_state(trainer.init_state())
    try:
        arrays, metadata = load_arrays(path)
        state = trainer.deserialize_state(restore_tree(template, arrays, path))
    except UserError as error:
        raise UserError(f"{error} Move it away to train again from the start.") from error
    step = trainer.get_step(state)
    log.info("Resuming %s from step %d.", path.stem, step)
    history = {key: value for key, value in metadata.items() if key != "seconds"}
    return Progress(state, history, metadata["seconds"], step)


def _create_progress_bar(description: str, first_round: int, num_rounds: int) -> tqdm:
    return tqdm(
        desc=description,
        total=num_rounds,
        initial=first_round,
        bar_format=_BAR_FORMAT,
        disable=not (is_primary_host() and log.isEnabledFor(logging.INFO)),
        smoothing=_BAR_SMOOTHING,
        **({} if sys.stderr.isatty() else _LOG_FILE_INTERVALS),
    )


def run_rounds(
    trainer: RoundTrainer[State],
    *,
    checkpoint_path: Path | None,
    description: str,
    end_round: Callable[[State, History], RoundEnd[State]] = RoundEnd,
    start_time: float | None = None,
) -> Progress[State]:
    """Runs or resumes training.

    Args:
        trainer: Updates the model.
        checkpoint_path: Written after each round, twice a minute, and on a termination signal.
        description: The progress bar's label.
        end_round: Called after each round's training, to select pseudo-labels and to measure.
        start_time: When this process's work on the run began, by `time.monotonic`.

    Returns:
        The last checkpoint's content. Its state's `round` is `trainer.num_rounds`.
    """
    last_save_time = start_time = start_time or time.monotonic()
    if checkpoint_path and checkpoint_path.exists():
        progress = _load_checkpoint(checkpoint_path, trainer)
    else:
        progress = Progress(trainer.init_state())
    assert_hosts_agree(trainer.get_step(progress.state), "the checkpoint")

    def save_progress(snapshot: Progress[State]) -> float:
        now = time.monotonic()
        save_checkpoint(checkpoint_path, trainer, snapshot, now - start_time)
        return now

    bar = _create_progress_bar(description, progress.state.round, trainer.num_rounds)
    with bar, DeferredTermination() as termination:
        while (index := progress.state.round) < trainer.num_rounds:
            is_last = trainer.is_last_round(progress.state)
            for state, fraction in trainer.train_round(progress.state):
                # Rounding must not take the bar past its total.
                bar.update(max(index + fraction - bar.n, 0) * (1 - 1e-9))
                is_terminating = termination.is_requested
                if (
                    is_terminating
                    or time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS
                ):
                    snapshot = dataclasses.replace(progress, state=trainer.copy_to_host(state))
                    last_save_time = save_progress(snapshot)
                if is_terminating:
                    termination.deliver_signal()
            state, history, status = end_round(trainer.copy_to_host(state), progress.history)
            state = trainer.set_round(state, trainer.num_rounds if is_last else index + 1)
            progress = dataclasses.replace(progress, state=state, history=history)
            bar.set_postfix_str(status, refresh=False)
            last_save_time = save_progress(progress)
    return progress
