"""Scores the pool after a round and selects pseudo-labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssl_cotrain.array_types import PyTree
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.training.inference import Predictor, ScoredPredictions, predict_and_score
from ssl_cotrain.training.method import Method, Selection
from ssl_cotrain.training.rng import RngStream
from ssl_cotrain.training.rounds import get_ema_variables, is_last_round
from ssl_cotrain.training.state import UNLABELED, PseudoLabelTable, RoundState, TrainingData

ACCEPTED_WEIGHT = 0.5  # The lowest weight from a soft gate that counts as acceptance.
MONITORED_EXAMPLE_COUNT = 2000


class SelectionResult(NamedTuple):
    """The model's predictions and the accepted labels, for the pool or a sample of it.

    Attributes:
        pool_positions: The `[num_examples]` indices into the pool that were scored.
        predictions: The model's predictions for them.
        accepted_labels: `[num_examples]` class indices, or `UNLABELED`.
        is_ood: `[num_examples]`, whether the example was rejected as out of distribution.
    """

    pool_positions: np.ndarray
    predictions: ScoredPredictions
    accepted_labels: np.ndarray
    is_ood: np.ndarray | bool = False


def merge_view_labels(
    labels: np.ndarray, weights: np.ndarray, predicted_labels: np.ndarray
) -> np.ndarray:
    """Reduces per-view pseudo-labels to one label for each example.

    The model's prediction wins if a view accepted it. Otherwise the highest weight wins.

    Args:
        labels: `[num_views, num_examples]` class indices.
        weights: `[num_views, num_examples]` weights in [0, 1].
        predicted_labels: `[num_examples]` predictions of the model.

    Returns:
        `[num_examples]` class indices, or `UNLABELED` where no view accepted a label.
    """
    is_accepted = weights >= ACCEPTED_WEIGHT
    priority = np.where(is_accepted & (labels == predicted_labels), weights + 1, weights)
    merged = np.take_along_axis(labels, priority.argmax(0)[None], 0)[0]
    return np.where(is_accepted.any(0), merged, UNLABELED)


def _choose_pool_positions(
    method: Method, state: RoundState, pool_size: int, seed: int
) -> np.ndarray:
    """Returns the whole pool, or a fixed sample of it if the result is only monitored."""
    positions = np.arange(pool_size)
    if method.learns_from_table or is_last_round(method, state):
        return positions
    rng = np.random.default_rng([seed, RngStream.SAMPLE])
    return np.sort(rng.choice(positions, min(pool_size, MONITORED_EXAMPLE_COUNT), replace=False))


def update_pseudo_labels(
    selection: Selection,
    predictor: Predictor,
    variables: tuple[Variables, ...],
    data: TrainingData,
    positions: np.ndarray,
    table: PseudoLabelTable,
    gate_state: PyTree,
    *,
    seed: int,
    round_index: int,
    num_rounds: int,
    keep_accepted: bool,
    temperature: float = 1.0,
) -> tuple[PseudoLabelTable, PyTree, SelectionResult]:
    """Scores pool examples, and applies the gate and the sharing rule to them.

    Args:
        selection: The criterion, the gate and the sharing rule.
        predictor: The networks, and how they predict.
        variables: One tree for each view, on the host.
        data: The inputs and the pool's rows, which are read only at `positions`.
        positions: The `[num_examples]` indices into the pool to score.
        table: The pseudo-labels so far; it is not modified.
        gate_state: The gate's state.
        seed: The run's seed.
        round_index: The round that is ending.
        num_rounds: The number of rounds in the run.
        keep_accepted: Whether the labels that `table` has accepted are permanent.
        temperature: Divides the logits.

    Returns:
        The new table, the new gate state on the host, and the result for `positions`.
    """
    needs_features = getattr(selection.gate, "needs_features", False)
    predictions = predict_and_score(
        predictor,
        variables,
        data.inputs,
        data.pool_indices[positions],
        (selection.criterion,),
        temperature=temperature,
        seed=seed,
        round_index=round_index,
        labeled_set=data.labeled,
        extras=frozenset({"features"} if needs_features else ()),
    )
    if not len(positions):
        return table, gate_state, SelectionResult(positions, predictions, accepted_labels=positions)

    scored = predictions.get_scored(0)._replace(
        indices=jnp.int32(positions), pool_size=jnp.int32(len(data.pool_indices))
    )
    progress = jnp.float32(round_index / max(num_rounds - 1, 1))
    gate_state, gate_weights = selection.gate.update(
        jax.tree.map(jnp.asarray, gate_state), scored, progress
    )
    labels, weights = map(np.asarray, selection.sharing(scored.labels, jnp.float32(gate_weights)))
    if keep_accepted:
        is_kept = table.weights[:, positions] > 0
        labels = np.where(is_kept, table.labels[:, positions], labels)
        weights = np.where(is_kept, table.weights[:, positions], weights)
    accepted_labels = merge_view_labels(labels, weights, predictions.labels)

    table = jax.tree.map(np.copy, table)
    table.labels[:, positions] = np.where(weights > 0, labels, UNLABELED)
    table.weights[:, positions] = weights
    is_new = (accepted_labels != UNLABELED) & (table.first_round[positions] == UNLABELED)
    table.first_round[positions[is_new]] = round_index
    result = SelectionResult(positions, predictions, accepted_labels)
    return table, jax.device_get(gate_state), result


def select_pseudo_labels(
    method: Method,
    selection: Selection,
    predictor: Predictor,
    data: TrainingData,
    seed: int,
    state: RoundState,
    temperature: float = 1.0,
) -> tuple[RoundState, SelectionResult]:
    """Scores the pool with the EMA weights, and writes the selected labels into the table.

    If training does not read the table, only the last round scores the whole pool.

    Args:
        method: Gives the rounds, and whether accepted labels are kept.
        selection: The criterion, the gate and the sharing rule.
        predictor: The networks, and how they predict.
        data: The inputs and the pool's rows.
        seed: The run's seed.
        state: On the host, at the end of a round.
        temperature: Divides the logits.

    Returns:
        The state with the new table and gate state, and the result for the scored examples.
    """
    train_state = state.train_state
    table, gate_state, result = update_pseudo_labels(
        selection,
        predictor,
        get_ema_variables(train_state),
        data,
        _choose_pool_positions(method, state, len(data.pool_indices), seed),
        state.table,
        train_state.gate_state,
        seed=seed,
        round_index=state.round,
        num_rounds=len(method.rounds),
        keep_accepted=method.keep_accepted,
        temperature=temperature,
    )
    if method.step.selection is None:  # Otherwise the gate has seen these examples in the steps.
        train_state = train_state.replace(gate_state=gate_state)
    return state.replace(train_state=train_state, table=table), result
