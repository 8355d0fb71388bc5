"""Trains one round on the devices."""

import collections
from collections.abc import Iterator

import flax.jax_utils
import numpy as np

from ssl_cotrain.errors import DivergedError, UserError
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.training import sharding
from ssl_cotrain.training.batching import iterate_dispatches
from ssl_cotrain.training.method import Method
from ssl_cotrain.training.state import (
    RoundState,
    TrainingData,
    TrainState,
    init_term_states,
    init_view_states,
)
from ssl_cotrain.training.train_step import EMPTY_POOL_BATCH_HINT, StepMetrics, compile_step

_MAX_PENDING_DISPATCHES = 2


def get_ema_variables(train_state: TrainState) -> tuple[Variables, ...]:
    """Returns each view's EMA variables, which are its latest ones if the run has no EMA."""
    return tuple(view.ema_variables for view in train_state.views)


def check_finite(diverged_at: int) -> None:
    """Raises a `DivergedError` unless `diverged_at` is 0."""
    if diverged_at:
        raise DivergedError(
            f"The loss or the weights stopped being finite at step {diverged_at}. The likely cause "
            "is too high a train.learning_rate or loss weight. The last good checkpoint is kept."
        )


def _check_terms_without_pool(method: Method, losses: np.ndarray) -> None:
    """Diagnoses the terms that read an empty pool batch, from their values in the first step."""
    for name, loss in zip(method.term_weights, losses, strict=True):
        if not np.isfinite(loss):
            raise UserError(f"The loss term {name!r} is {loss} at step 1. {EMPTY_POOL_BATCH_HINT}")


def copy_state_to_host(state: RoundState) -> RoundState:
    """Copies a state that `train_round` yielded to the host. Raises if training has diverged."""
    train_state = sharding.unreplicate(state.train_state)
    check_finite(int(train_state.diverged_at))
    return state.replace(train_state=train_state)


def train_round(
    method: Method,
    data: TrainingData,
    seed: int,
    state: RoundState,
    initial_variables: tuple[Variables, ...] = (),
) -> Iterator[tuple[RoundState, float]]:
    """Trains to the end of the current round.

    Args:
        method: What to train.
        data: What to train it on.
        seed: The run's seed.
        state: On the host, at the start of the round or within it.
        initial_variables: What a method that restarts overlays on each round's new weights.

    Yields:
        The state, and the fraction of the round that is done. The state is on the devices and is
        donated to the next dispatch; `copy_state_to_host` keeps it.
    """
    train_state = state.train_state
    if not state.step_in_round:
        train_state = train_state.replace(loss_sums=np.zeros_like(train_state.loss_sums))
        if method.restart and state.round:
            train_state = train_state.replace(
                views=init_view_states(method.step, data, seed, state.round, initial_variables),
                terms=init_term_states(method.step, data, seed, state.round),
            )
    train_state = flax.jax_utils.replicate(train_state)
    yield state.replace(train_state=train_state), 0.0

    run_dispatch = compile_step(method.step)
    pending: collections.deque[StepMetrics] = collections.deque()
    dispatches = iterate_dispatches(
        method, data, state.table, seed, state.round, state.step_in_round
    )
    for batch, step_in_round, round_fraction in dispatches:
        train_state, metrics = run_dispatch(train_state, batch, data.device_inputs)
        is_first_dispatch = not (state.round or state.step_in_round or pending)
        if is_first_dispatch and not method.step.unlabeled_batch_size:
            _check_terms_without_pool(method, sharding.unreplicate(metrics.losses)[0])
        pending.append(metrics)
        # Reading an older dispatch's metrics keeps the devices busy while the host loads the next.
        if len(pending) > _MAX_PENDING_DISPATCHES:
            check_finite(sharding.unreplicate(pending.popleft().diverged_at)[-1])
        yield state.replace(train_state=train_state, step_in_round=step_in_round), round_fraction


def is_last_round(method: Method, state: RoundState) -> bool:
    """Returns whether the run ends after this round, as it does once the whole pool is kept."""
    is_pool_exhausted = method.keep_accepted and bool(state.table.weights.all())
    return is_pool_exhausted or state.round + 1 == len(method.rounds)
