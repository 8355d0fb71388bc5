"""The data that the loop reads, and the immutable state that it carries."""

import functools
from typing import NamedTuple

import flax.jax_utils
import flax.struct
import flax.traverse_util
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from ssl_cotrain.algorithms.gates import Gate, init_gate
from ssl_cotrain.algorithms.labeled_set import NO_LABELS, LabeledSet
from ssl_cotrain.algorithms.losses import LossTerm, TermSetup
from ssl_cotrain.algorithms.optimizers import Optimizer
from ssl_cotrain.array_types import PyTree
from ssl_cotrain.models.classifier import Classifier, Inputs, Variables, init_classifier
from ssl_cotrain.training.method import Method, StepSpec
from ssl_cotrain.training.rng import RngStream, derive_key

UNLABELED = -1  # In place of a class index or a round index.
# Bounds on the sample from which the input statistics are estimated.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 2048, 2**23
_MAX_DEVICE_MEMORY_FRACTION = 0.25  # What the inputs may take of an accelerator's memory.


class TrainingData(NamedTuple):
    """All that training may see. There is no field for hidden or test labels.

    Attributes:
        inputs: Every training example, on the host; may be memory-mapped.
        labeled: The user's labels.
        pool_indices: The `[pool_size]` rows of `inputs` that have no label.
        calibration_set: The part of `labeled` that joins training late, after calibration.
        propagated: Pool examples that label propagation labeled before training.
        device_inputs: A replica of `inputs` on every device, if `cache_on_devices` made one.
    """

    inputs: Inputs
    labeled: LabeledSet
    pool_indices: np.ndarray
    calibration_set: LabeledSet = NO_LABELS
    propagated: LabeledSet = NO_LABELS
    device_inputs: Inputs | None = None


class ViewState(flax.struct.PyTreeNode):
    """One network's variables, their EMA and its optimizer state."""

    variables: Variables
    ema_variables: Variables
    opt_state: optax.OptState


class TermState(flax.struct.PyTreeNode):
    """What one loss term carries between steps. An empty tuple stands for a part that it lacks."""

    state: PyTree = ()
    params: PyTree = ()
    opt_state: optax.OptState = ()


class TrainState(flax.struct.PyTreeNode):
    """The part of the state that is replicated on the devices.

    Attributes:
        views: One state for each view.
        gate_state: The state of the selection's gate.
        class_marginal: `[num_classes]`, the running mean of the teacher's probabilities.
        loss_sums: `[num_terms]`, each term's sum over this round's steps.
        step: The number of steps taken in the run.
        diverged_at: The first step with a non-finite loss or weight; 0 if there is none.
        terms: One state for each loss term.
    """

    views: tuple[ViewState, ...]
    gate_state: PyTree
    class_marginal: Array
    loss_sums: Array
    step: Array
    diverged_at: Array
    terms: tuple[TermState, ...]


class PseudoLabelTable(flax.struct.PyTreeNode):
    """The pool's pseudo-labels after the last round, on the host.

    Attributes:
        labels: `[num_views, pool_size]` class indices, or `UNLABELED`.
        weights: `[num_views, pool_size]` weights in [0, 1].
        first_round: `[pool_size]`, the round that first accepted the example, or `UNLABELED`.
    """

    labels: np.ndarray
    weights: np.ndarray
    first_round: np.ndarray


class RoundState(flax.struct.PyTreeNode):
    """All that a checkpoint holds. `round` counts the finished rounds."""

    train_state: TrainState
    table: PseudoLabelTable
    round: int
    step_in_round: int


def take_rows(inputs: Inputs, rows: np.ndarray | slice) -> Inputs:
    """Reads rows of host inputs into memory. An array of rows may have any shape."""
    return jax.tree.map(lambda array: np.asarray(array[rows]), inputs)


def cache_on_devices(data: TrainingData, max_bytes: float | None = None) -> TrainingData:
    """Copies the inputs to every device if they fit, so that a step transfers only indices.

    Args:
        data: With inputs on the host.
        max_bytes: The size limit. By default it is a fraction of an accelerator's memory, and 0
            on a CPU or with several hosts.

    Returns:
        `data`, with `device_inputs` if they fit. Training gives the same result either way.
    """
    if max_bytes is None:
        memory = jax.local_devices()[0].memory_stats() if jax.process_count() == 1 else None
        max_bytes = _MAX_DEVICE_MEMORY_FRACTION * (memory or {}).get("bytes_limit", 0)
    if sum(array.nbytes for array in jax.tree.leaves(data.inputs)) > max_bytes:
        return data
    return data._replace(
        device_inputs=flax.jax_utils.replicate(take_rows(data.inputs, slice(None)))
    )


def _compute_input_statistics(data: TrainingData) -> dict[str, np.ndarray]:
    """Returns each channel's mean and standard deviation. A vector's entries share the latter."""
    rows = np.sort(np.concatenate([data.labeled.indices, data.pool_indices]))
    max_rows = max(2, min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // data.inputs.main[0].size))
    sample = data.inputs.main[rows[:: -(-len(rows) // max_rows)]]
    values = sample.reshape(-1, sample.shape[-1]) / (255 if sample.dtype == np.uint8 else 1)
    variance = values.var(0) if sample.ndim > 2 else np.full(sample.shape[-1], values.var(0).mean())
    deviation = np.sqrt(np.where(variance > 0, variance, 1))
    return {"mean": values.mean(0).astype("f4"), "deviation": deviation.astype("f4")}


# It runs once, so optimizing it would cost far more than it saves.
@functools.partial(
    jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0}
)
def _init_views(
    views: tuple[Classifier, ...], optimizer: Optimizer, seed: int, index: int, example: Inputs
) -> list[tuple[Variables, optax.OptState]]:
    keys = jax.random.split(derive_key(seed, RngStream.INIT, index), len(views))
    initialized = [
        init_classifier(view, key, example) for view, key in zip(views, keys, strict=True)
    ]
    return [(variables, optimizer.build().init(variables["params"])) for variables in initialized]


def init_view_states(
    step: StepSpec,
    data: TrainingData,
    seed: int,
    round_index: int,
    initial_variables: tuple[Variables, ...] = (),
) -> tuple[ViewState, ...]:
    """Initializes the views.

    Args:
        step: Gives the views and the optimizer.
        data: Gives the input shape and the statistics that standardize the inputs.
        seed: The run's seed.
        round_index: The round that starts from these weights.
        initial_variables: For each view, variables that replace the random ones; may be partial.

    Returns:
        One state for each view, on the host.
    """
    example = take_rows(data.inputs, slice(1))
    initialized = _init_views(step.views, step.optimizer, seed, round_index, example)
    constants = _compute_input_statistics(data)
    states = []
    for index, (variables, opt_state) in enumerate(jax.device_get(initialized)):
        flat = flax.traverse_util.flatten_dict({**variables, "constants": constants})
        if initial_variables:
            flat |= flax.traverse_util.flatten_dict(initial_variables[index])
        variables = flax.traverse_util.unflatten_dict(flat)
        states.append(ViewState(variables, variables, opt_state))
    return tuple(states)


def get_term_optimizer(step: StepSpec, term: LossTerm) -> optax.GradientTransformation:
    """Returns the optimizer of a term's parameters: its own, or else the run's."""
    return getattr(term, "optimizer", None) or step.optimizer.build()


def init_term_states(
    step: StepSpec, data: TrainingData, seed: int, round_index: int
) -> tuple[TermState, ...]:
    """Calls `init_state` and `init_params` of the loss terms that define them.

    Args:
        step: Gives the terms.
        data: Gives the sizes in their `TermSetup`.
        seed: The run's seed.
        round_index: The round that starts from these states.

    Returns:
        One state for each term.
    """
    setup = TermSetup(
        num_views=len(step.views),
        num_classes=step.num_classes,
        pool_size=len(data.pool_indices),
        num_examples=len(data.pool_indices) + len(data.labeled.indices),
        input_shape=data.inputs.main.shape[1:],
    )

    def init_term(index: int, term: LossTerm) -> TermState:
        state = term.init_state(setup) if hasattr(term, "init_state") else ()
        if not hasattr(term, "init_params"):
            return TermState(state)
        key = jax.random.fold_in(derive_key(seed, RngStream.TERM_INIT, round_index), index)
        params = term.init_params(key, setup)
        return TermState(state, params, get_term_optimizer(step, term).init(params))

    states = tuple(init_term(index, term) for index, term in enumerate(step.terms))
    return jax.tree.map(_to_array, states)


def _to_array(value: ArrayLike) -> np.ndarray:
    """Converts to JAX's default dtypes, which the compiled step must return unchanged."""
    return np.asarray(jnp.asarray(value))


def init_gate_state(gate: Gate, num_classes: int, pool_size: int) -> PyTree:
    """Returns a gate's initial state as arrays on the host."""
    return jax.tree.map(_to_array, init_gate(gate, num_classes, pool_size))


def init_pseudo_label_table(num_views: int, pool_size: int) -> PseudoLabelTable:
    """Returns the table in which no example is accepted."""
    return PseudoLabelTable(
        labels=np.full((num_views, pool_size), UNLABELED, np.int32),
        weights=np.zeros((num_views, pool_size), np.float32),
        first_round=np.full(pool_size, UNLABELED, np.int32),
    )


def init_round_state(
    method: Method, data: TrainingData, seed: int, initial_variables: tuple[Variables, ...] = ()
) -> RoundState:
    """Creates the state before the first step.

    Args:
        method: What to train.
        data: What to train it on.
        seed: The run's seed.
        initial_variables: As for `init_view_states`.

    Returns:
        The state, on the host.
    """
    step, selection, pool_size = method.step, method.selection, len(data.pool_indices)
    gate_state = init_gate_state(selection.gate, step.num_classes, pool_size) if selection else ()
    train_state = TrainState(
        views=init_view_states(step, data, seed, 0, initial_variables),
        gate_state=gate_state,
        class_marginal=jnp.array(np.full(step.num_classes, 1 / step.num_classes, np.float32)),
        loss_sums=jnp.array(np.zeros(len(step.terms), np.float32)),
        step=jnp.int32(0),
        diverged_at=jnp.int32(0),
        terms=init_term_states(step, data, seed, 0),
    )
    table = init_pseudo_label_table(len(step.views), pool_size)
    return RoundState(jax.device_get(train_state), table, round=0, step_in_round=0)
