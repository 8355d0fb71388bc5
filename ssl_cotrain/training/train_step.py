"""One train step: pseudo-label, augment, differentiate the loss terms, and update."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ssl_cotrain.algorithms.losses import Context, LossTerm
from ssl_cotrain.array_types import AnyArray, PyTree
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs, Variables
from ssl_cotrain.models.layers import DEVICE_AXIS
from ssl_cotrain.training import sharding
from ssl_cotrain.training.batching import Batch, BatchPart
from ssl_cotrain.training.method import StepSpec
from ssl_cotrain.training.rng import RngStream, derive_key
from ssl_cotrain.training.state import TermState, TrainState, ViewState, get_term_optimizer
from ssl_cotrain.training.student import Student, StudentInputs
from ssl_cotrain.training.teacher import Targets, augment_inputs, compute_pseudo_labels

# The EMA decay is at most step / (step + this), so that a short run forgets its initial weights.
_EMA_WARMUP_STEPS = 9
EMPTY_POOL_BATCH_HINT = (
    "The pool batch is empty, so context.pool has no rows to reduce over. A term that reads it "
    "requires train.pool_batch > 0, and data with unlabelled images."
)


class StepKeys(NamedTuple):
    """A step's random keys. Their count and order determine every draw, so they never change."""

    teacher: Array
    labeled_augmentation: Array
    student_augmentation: Array
    dropout: Array
    loss: Array
    reserved: Array


class StepMetrics(NamedTuple):
    """A step's diagnostics.

    Attributes:
        losses: `[num_terms]` unweighted values.
        diverged_at: The first step so far with a non-finite loss or weight; 0 if there is none.
    """

    losses: Array
    diverged_at: Array


class Params(NamedTuple):
    """What a step differentiates: a tree for each view, and one for each loss term."""

    views: tuple[PyTree, ...]
    terms: tuple[PyTree, ...]


class LossOutputs(NamedTuple):
    """The auxiliary outputs of the loss: each term's value and state, and each view's statistics."""

    losses: Array
    term_states: tuple[PyTree, ...]
    batch_stats: tuple[Variables, ...]


def train_step(spec: StepSpec, state: TrainState, batch: Batch) -> tuple[TrainState, StepMetrics]:
    """Takes one step. It runs inside a `pmap` over `DEVICE_AXIS`.

    Args:
        spec: The method's parts.
        state: The replicated state.
        batch: This device's shard.

    Returns:
        The next state and the step's metrics, both equal on all devices.
    """
    step_key = derive_key(batch.seed, RngStream.STEP, state.step)
    keys = StepKeys(*jax.random.split(step_key, len(StepKeys._fields)))

    state, pseudo_labels = compute_pseudo_labels(spec, state, batch, keys.teacher)
    labeled = _prepare_labeled(spec, batch, state.step, keys.labeled_augmentation)
    pool = _prepare_pool(spec, batch, pseudo_labels, keys.student_augmentation)

    def compute_loss(params: Params) -> tuple[Array, LossOutputs]:
        variables = tuple(
            {**view.variables, "params": view_params}
            for view, view_params in zip(state.views, params.views, strict=True)
        )
        student = Student(spec, variables, keys.dropout)
        (labeled_outputs, pool_outputs), batch_stats = student.apply_to_batch(labeled, pool)
        context = Context(
            labelled=labeled_outputs,
            pool=pool_outputs,
            progress=batch.progress,
            key=keys.loss,
            gate=state.gate_state,
            pool_size=batch.pool_size,
            class_marginal=state.class_marginal,
        )
        results = [
            _evaluate_term(term, context._replace(state=term_state.state, params=term_params))
            for term, term_state, term_params in zip(
                spec.terms, state.terms, params.terms, strict=True
            )
        ]
        values, term_states = zip(*results, strict=True)
        losses = jnp.stack(values)
        return losses @ batch.term_weights, LossOutputs(losses, term_states, batch_stats)

    params = Params(
        views=tuple(view.variables["params"] for view in state.views),
        terms=tuple(term.params for term in state.terms),
    )
    grads, outputs = jax.grad(compute_loss, has_aux=True)(params)
    grads, batch_stats = lax.pmean((grads, outputs.batch_stats), DEVICE_AXIS)

    step = state.step + 1
    update_view = functools.partial(_update_view, spec, batch.learning_rate, step)
    update_term = functools.partial(_update_term, spec, batch.learning_rate)
    views = tuple(map(update_view, state.views, grads.views, batch_stats))
    terms = tuple(map(update_term, spec.terms, state.terms, grads.terms, outputs.term_states))

    checksum = outputs.losses.sum() + optax.tree.sum([view.variables for view in views])
    diverges_now = ~jnp.isfinite(checksum) & (state.diverged_at == 0)
    state = state.replace(
        views=views,
        terms=terms,
        loss_sums=state.loss_sums + outputs.losses,
        step=step,
        diverged_at=jnp.where(diverges_now, step, state.diverged_at),
    )
    return state, StepMetrics(outputs.losses, state.diverged_at)


def _prepare_labeled(spec: StepSpec, batch: Batch, step: Array, key: Array) -> StudentInputs:
    inputs = augment_inputs(spec.labeled_augmentation, key, batch.labeled, spec.batch_size)
    counters = sharding.get_global_indices(spec.batch_size) + step
    main, labels = spec.target_rule(inputs.main, jnp.asarray(batch.targets), counters)
    labels, weights = sharding.gather_rows((labels, batch.weights), spec.batch_size)
    no_teacher = jnp.zeros((len(spec.views), 1, 0, spec.num_classes))
    return StudentInputs(
        inputs._replace(main=main),
        jnp.asarray(batch.labeled.indices),
        spec.batch_size,
        Targets(labels.T, weights.T, no_teacher),
    )


def _prepare_pool(spec: StepSpec, batch: Batch, targets: Targets, key: Array) -> StudentInputs:
    inputs = augment_inputs(spec.student_augmentation, key, batch.pool, spec.unlabeled_batch_size)
    indices = jnp.asarray(batch.pool.indices)
    return StudentInputs(inputs, indices, spec.unlabeled_batch_size, targets)


def _evaluate_term(term: LossTerm, context: Context) -> tuple[Array, PyTree]:
    """Calls a term, which may be a user's. Returns its scalar value and its next state."""
    try:
        result = term(context)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        if len(context.pool.inputs) or isinstance(error, UserError):
            raise
        raise UserError(f"A loss term raised {error!r}. {EMPTY_POOL_BATCH_HINT}") from error
    has_state = hasattr(term, "init_state")
    if has_state != isinstance(result, tuple):
        raise UserError(
            "A term of loss.extra must return (loss, state) if it defines init_state, and the "
            "loss alone if it does not."
        )
    loss, state = result if isinstance(result, tuple) else (result, ())
    if jnp.size(loss) != 1:
        raise UserError(f"A term of loss.extra must return a scalar, got shape {jnp.shape(loss)}.")
    expected, actual = (jax.tree.map(_describe_array, tree) for tree in (context.state, state))
    if actual != expected:
        raise UserError(
            f"A term of loss.extra must return a state like its init_state's, {expected}, "
            f"got {actual}."
        )
    return jnp.reshape(loss, ()), state


def _describe_array(array: Array) -> str:
    return f"{jnp.result_type(array)}{list(jnp.shape(array))}"


def _update_view(
    spec: StepSpec,
    learning_rate: AnyArray,
    step: Array,
    view: ViewState,
    grads: PyTree,
    batch_stats: Variables,
) -> ViewState:
    params = view.variables["params"]
    updates, opt_state = spec.optimizer.build().update(grads, view.opt_state, params)
    params = optax.tree.add_scale(params, learning_rate, updates)
    variables = {**view.variables, **batch_stats, "params": params}
    if not spec.ema_decay:
        return ViewState(variables, variables, opt_state)
    decay = jnp.minimum(spec.ema_decay, step / (step + _EMA_WARMUP_STEPS))
    ema_variables = optax.incremental_update(variables, view.ema_variables, 1 - decay)
    return ViewState(variables, ema_variables, opt_state)


def _update_term(
    spec: StepSpec,
    learning_rate: AnyArray,
    term: LossTerm,
    previous: TermState,
    grads: PyTree,
    state: PyTree,
) -> TermState:
    if not hasattr(term, "init_params"):
        return previous.replace(state=state)
    optimizer = get_term_optimizer(spec, term)
    updates, opt_state = optimizer.update(grads, previous.opt_state, previous.params)
    # A term's own optimizer includes its learning rate.
    scale = 1.0 if getattr(term, "optimizer", None) else learning_rate
    return TermState(state, optax.tree.add_scale(previous.params, scale, updates), opt_state)


def _read_device_inputs(batch: Batch, device_inputs: Inputs | None) -> Batch:
    """Fills in the inputs of a batch that arrived with row indices only."""
    if device_inputs is None:
        return batch

    def read_part(part: BatchPart) -> BatchPart:
        return part._replace(inputs=jax.tree.map(lambda array: array[part.rows], device_inputs))

    return batch._replace(labeled=read_part(batch.labeled), pool=read_part(batch.pool))


@functools.lru_cache(maxsize=8)
def compile_step(spec: StepSpec) -> Callable[..., tuple[TrainState, StepMetrics]]:
    """Compiles `spec.steps_per_dispatch` steps for all devices.

    Returns:
        A function of the replicated state, which it donates, a `Dispatch.batch`, and optionally
        `TrainingData.device_inputs`. It returns the next state, and metrics with the leading axes
        `[devices, steps_per_dispatch]`.
    """

    def run_dispatch(
        state: TrainState, batches: Batch, device_inputs: Inputs | None = None
    ) -> tuple[TrainState, StepMetrics]:
        def take_step(state: TrainState, batch: Batch) -> tuple[TrainState, StepMetrics]:
            return train_step(spec, state, _read_device_inputs(batch, device_inputs))

        def scan_step(state: TrainState, batch: Batch) -> tuple[TrainState, StepMetrics]:
            # On a GPU, `lax.cond` would make the host wait for its predicate before every step.
            next_state, metrics = take_step(state, batch)
            state = optax.tree.where(batch.is_active, next_state, state)
            return state, metrics._replace(diverged_at=state.diverged_at)

        if spec.steps_per_dispatch > 1:
            return lax.scan(scan_step, state, batches)
        # On a CPU, convolution gradients inside `scan` miss XLA's fast path.
        state, metrics = take_step(state, jax.tree.map(lambda x: x[0], batches))
        return state, jax.tree.map(lambda x: x[None], metrics)

    return jax.pmap(run_dispatch, DEVICE_AXIS, donate_argnums=0)
