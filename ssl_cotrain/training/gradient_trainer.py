"""Trains each round of a `Method` by gradient steps."""

import dataclasses
import functools
from collections.abc import Iterator

from ssl_cotrain.array_types import PyTree
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.training import pseudo_labeling, rounds, stored_state
from ssl_cotrain.training.inference import Predictor
from ssl_cotrain.training.method import Method
from ssl_cotrain.training.state import RoundState, TrainingData, cache_on_devices, init_round_state


@dataclasses.dataclass(frozen=True)
class GradientTrainer:
    """A `RoundTrainer`; that protocol documents the methods.

    Attributes:
        method: What to run.
        data: What to run it on.
        seed: Keys every random draw.
        initial_variables: For each view, all or some of the variables to start from.
    """

    method: Method
    data: TrainingData
    seed: int
    initial_variables: tuple[Variables, ...] = ()

    @property
    def num_rounds(self) -> int:
        return len(self.method.rounds)

    @functools.cached_property
    def _cached_data(self) -> TrainingData:
        """The data, with its inputs copied to the accelerators once for all rounds if they fit."""
        return cache_on_devices(self.data)

    def init_state(self) -> RoundState:
        return init_round_state(self.method, self.data, self.seed, self.initial_variables)

    def train_round(self, state: RoundState) -> Iterator[tuple[RoundState, float]]:
        return rounds.train_round(
            self.method, self._cached_data, self.seed, state, self.initial_variables
        )

    def copy_to_host(self, state: RoundState) -> RoundState:
        return rounds.copy_state_to_host(state)

    def is_last_round(self, state: RoundState) -> bool:
        return rounds.is_last_round(self.method, state)

    def set_round(self, state: RoundState, index: int) -> RoundState:
        return state.replace(round=index, step_in_round=0)

    def select_pseudo_labels(
        self, state: RoundState, predictor: Predictor, temperature: float = 1.0
    ) -> tuple[RoundState, pseudo_labeling.SelectionResult]:
        assert self.method.selection, "A method without a selection has no pseudo-labels."
        return pseudo_labeling.select_pseudo_labels(
            self.method, self.method.selection, predictor, self.data, self.seed, state, temperature
        )

    def get_variables(self, state: RoundState) -> tuple[Variables, ...]:
        return rounds.get_ema_variables(state.train_state)

    def get_step(self, state: RoundState) -> int:
        return int(state.train_state.step)

    def get_mean_losses(self, state: RoundState) -> dict[str, float]:
        means = state.train_state.loss_sums / max(state.step_in_round, 1)
        return dict(zip(self.method.term_weights, map(float, means), strict=True))

    def serialize_state(self, state: RoundState) -> PyTree:
        return stored_state.serialize_state(state)

    def deserialize_state(self, tree: PyTree) -> RoundState:
        return stored_state.deserialize_state(tree)
