"""Runs co-training on frozen features as rounds of the one loop."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
import scipy.special

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.array_types import PyTree
from ssl_cotrain.models.classifier import Inputs, Variables
from ssl_cotrain.models.cotrained_classifier import pack_variables
from ssl_cotrain.training import cotraining_step, pseudo_labeling, stored_state
from ssl_cotrain.training.cotraining_problem import CotrainingProblem
from ssl_cotrain.training.inference import Predictor
from ssl_cotrain.training.method import Selection
from ssl_cotrain.training.state import (
    UNLABELED,
    PseudoLabelTable,
    TrainingData,
    init_gate_state,
    init_pseudo_label_table,
)


@dataclasses.dataclass(frozen=True)
class CotrainingState:
    """The state between two iterations, on the host.

    Attributes:
        soft_labels: `[num_members, num_anchors, num_classes]`, which the last iteration fitted.
        terms: What it fitted. A checkpoint leaves it out, as it follows from `soft_labels`.
        weights: `[num_terms]`.
        table: The pseudo-labels that the criterion accepted.
        gate_state: The gate's.
        round: The index of the current round.
        step_in_round: The iterations done in it.
        step: The iterations done in all rounds.
    """

    soft_labels: np.ndarray
    terms: cotraining_step.FittedTerms
    weights: np.ndarray
    table: PseudoLabelTable
    gate_state: PyTree
    round: int = 0
    step_in_round: int = 0
    step: int = 0


@dataclasses.dataclass(frozen=True)
class CotrainingTrainer:
    """A `RoundTrainer`; that protocol documents the methods.

    The first of several rounds uses only the labels and the class names.

    Attributes:
        problem: The anchors, the graph and the priors.
        data: The data that `problem` was prepared from.
        selection: The criterion, the gate and the sharing rule.
        num_rounds: The number of rounds.
        iterations_per_round: Expectation-maximization iterations.
        num_model_views: 1 for one classifier on all views; otherwise each takes one view in turn.
        unaccepted_weight: The weight of the soft label of an example that the criterion rejects.
        keep_accepted: Whether an accepted label is permanent.
        seed: Keys the MC-dropout passes.
    """

    problem: CotrainingProblem
    data: TrainingData
    selection: Selection
    num_rounds: int
    iterations_per_round: int
    num_model_views: int
    unaccepted_weight: float
    keep_accepted: bool
    seed: int

    @property
    def calibrated_on(self) -> str:
        """What the confidence is fitted to, for `result.json`."""
        if count := len(self.problem.held_out.labels):
            return f"cross-validation of {count} labels"
        return "the stability of the predictions, with no held-out label"

    def predict_zero_shot(self) -> LabeledSet:
        """Returns the unlabeled anchors' rows in `data`, and the classes that the names give them."""
        positions = self.problem.pool_positions
        labels = self.problem.names.logits[: len(positions)].argmax(1)
        return LabeledSet(self.data.pool_indices[positions], labels)

    def init_state(self) -> CotrainingState:
        problem, pool_size = self.problem, len(self.data.pool_indices)
        soft_labels = np.zeros_like(problem.probe_logits)
        terms = cotraining_step.fit_terms(problem, soft_labels)
        return CotrainingState(
            soft_labels,
            terms,
            cotraining_step.get_prior_weights(problem, None),
            init_pseudo_label_table(self.num_model_views, pool_size),
            init_gate_state(self.selection.gate, soft_labels.shape[-1], pool_size),
        )

    def _get_accepted_labels(self, state: CotrainingState) -> np.ndarray:
        """Returns `[num_anchors]` class indices, or `UNLABELED`."""
        positions = self.problem.pool_positions
        labels, weights = state.table.labels[:, positions], state.table.weights[:, positions]
        accepted_labels = np.full(len(self.problem.vectors), UNLABELED, np.int32)
        accepted_labels[: len(positions)] = pseudo_labeling.merge_view_labels(
            labels, weights, predicted_labels=labels[0]
        )
        return accepted_labels

    def _run_iteration(self, state: CotrainingState) -> CotrainingState:
        soft_labels = cotraining_step.compute_soft_labels(
            self.problem,
            state.terms.logits,
            state.weights,
            self._get_accepted_labels(state),
            self.unaccepted_weight,
        )
        terms = cotraining_step.fit_terms(self.problem, soft_labels)
        weights = cotraining_step.fit_weights(self.problem, terms, uses_soft_labels=True)
        return dataclasses.replace(state, soft_labels=soft_labels, terms=terms, weights=weights)

    def _weight_priors(self, state: CotrainingState) -> CotrainingState:
        weights = cotraining_step.fit_weights(self.problem, state.terms, uses_soft_labels=False)
        return dataclasses.replace(state, weights=weights)

    def train_round(self, state: CotrainingState) -> Iterator[tuple[CotrainingState, float]]:
        is_first_of_several = state.round == 0 and self.num_rounds > 1
        if is_first_of_several or not self.iterations_per_round:
            update, num_steps = self._weight_priors, 1
        else:
            update, num_steps = self._run_iteration, self.iterations_per_round
        yield state, state.step_in_round / num_steps
        for steps_done in range(state.step_in_round + 1, num_steps + 1):
            state = update(state)
            state = dataclasses.replace(state, step_in_round=steps_done, step=state.step + 1)
            yield state, steps_done / num_steps

    def copy_to_host(self, state: CotrainingState) -> CotrainingState:
        return state

    def is_last_round(self, state: CotrainingState) -> bool:
        return state.round + 1 == self.num_rounds

    def set_round(self, state: CotrainingState, index: int) -> CotrainingState:
        return dataclasses.replace(state, round=index, step_in_round=0)

    def _make_anchor_data(self) -> TrainingData:
        """Returns the anchors with their known neighbors. Other pool positions are invalid."""
        problem, num_unlabeled = self.problem, len(self.problem.pool_positions)
        pool_indices = np.zeros_like(self.data.pool_indices)
        pool_indices[problem.pool_positions] = np.arange(num_unlabeled)
        labeled_indices = np.arange(num_unlabeled, len(problem.vectors))
        labeled = LabeledSet(labeled_indices, problem.member_labels[0, labeled_indices])
        return TrainingData(Inputs(problem.vectors, tuple(problem.matches)), labeled, pool_indices)

    def select_pseudo_labels(
        self, state: CotrainingState, predictor: Predictor, temperature: float = 1.0
    ) -> tuple[CotrainingState, pseudo_labeling.SelectionResult]:
        data, positions = self.data, np.arange(len(self.data.pool_indices))
        if not self.is_last_round(state):
            data, positions = self._make_anchor_data(), self.problem.pool_positions
        table, gate_state, result = pseudo_labeling.update_pseudo_labels(
            self.selection,
            predictor,
            self.get_variables(state),
            data,
            positions,
            state.table,
            state.gate_state,
            seed=self.seed,
            round_index=state.round,
            num_rounds=self.num_rounds,
            keep_accepted=self.keep_accepted,
            temperature=temperature,
        )
        return dataclasses.replace(state, table=table, gate_state=gate_state), result

    def get_variables(self, state: CotrainingState) -> tuple[Variables, ...]:
        problem, terms = self.problem, state.terms
        weights = state.weights / cotraining_step.choose_temperature(problem, terms, state.weights)
        views: list[int | None] = [None]
        if self.num_model_views > 1:
            views = [index % len(problem.view_weights) for index in range(self.num_model_views)]
        heads = (
            cotraining_step.build_head(problem, terms, state.soft_labels, weights, view)
            for view in views
        )
        return tuple(pack_variables(problem.constants, head) for head in heads)

    def get_step(self, state: CotrainingState) -> int:
        return state.step

    def get_mean_losses(self, state: CotrainingState) -> dict[str, float]:
        problem, labels = self.problem, self.problem.held_out.labels
        logits = cotraining_step.compute_sample_logits(problem, state.terms, state.weights)
        entropies = scipy.special.entr(scipy.special.softmax(logits, axis=1)).sum(1)
        losses = {"pool_entropy": float(entropies.mean())}
        if len(labels):
            logits = cotraining_step.compute_held_out_logits(problem, state.terms, state.weights)
            log_likelihoods = scipy.special.log_softmax(logits, axis=1)[range(len(labels)), labels]
            losses["held_out_cross_entropy"] = float(-log_likelihoods.mean())
        return losses

    def serialize_state(self, state: CotrainingState) -> PyTree:
        return {
            "soft_labels": state.soft_labels,
            "term_weights": state.weights,
            "table": stored_state.serialize_table(state.table),
            "gate": jax.device_get(state.gate_state),
            "round": state.round,
            "step_in_round": state.step_in_round,
            "step": state.step,
        }

    def deserialize_state(self, tree: PyTree) -> CotrainingState:
        return CotrainingState(
            tree["soft_labels"],
            cotraining_step.fit_terms(self.problem, tree["soft_labels"]),
            tree["term_weights"],
            stored_state.deserialize_table(tree["table"]),
            tree["gate"],
            int(tree["round"]),
            int(tree["step_in_round"]),
            int(tree["step"]),
        )
