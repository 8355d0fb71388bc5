"""Pseudo-labels the pool batch inside a train step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.algorithms.alignment import reweight_classes
from ssl_cotrain.algorithms.augmentations import Augmentation
from ssl_cotrain.algorithms.confidence_scores import Evidence
from ssl_cotrain.algorithms.gates import Scored
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs, apply_deterministic, to_float
from ssl_cotrain.training import sharding
from ssl_cotrain.training.batching import Batch, BatchPart
from ssl_cotrain.training.evidence import apply_criterion, compute_evidence
from ssl_cotrain.training.method import StepSpec
from ssl_cotrain.training.state import TrainState


class Targets(NamedTuple):
    """What the student learns from on one part of the batch. It is equal on all devices.

    Attributes:
        labels: `[num_views, batch_size]` class indices.
        weights: `[num_views, batch_size]` weights in [0, 1].
        teacher_probabilities: `[num_views, num_passes, batch_size, num_classes]`.
        teacher_features: For each view, `[batch_size, width]`.
        teacher_inputs: `[batch_size, ...]`, as the teacher saw them.
    """

    labels: Array
    weights: Array
    teacher_probabilities: Array
    teacher_features: tuple[Array, ...] = ()
    teacher_inputs: Array | None = None


def augment_inputs(
    augmentation: Augmentation | None, key: Array, part: BatchPart, batch_size: int
) -> Inputs:
    """Converts a shard to floats and augments it.

    Args:
        augmentation: Applied to each example; None for the identity.
        key: Equal on all devices.
        part: This device's shard, with its inputs.
        batch_size: The number of examples over all devices.

    Returns:
        Inputs with `shard_size` rows.
    """
    assert part.inputs is not None
    main = to_float(part.inputs.main)
    if augmentation is not None and batch_size:
        main = jax.vmap(augmentation)(sharding.derive_row_keys(key, batch_size), main)
    if main.shape != part.inputs.main.shape:
        raise UserError(
            f"An augmentation must keep an example's shape, {part.inputs.main.shape[1:]}, "
            f"got {main.shape[1:]}."
        )
    return part.inputs._replace(main=main)


def _align_evidence(
    spec: StepSpec, class_marginal: Array, evidence: Evidence
) -> tuple[Evidence, Array]:
    """Returns this device's evidence after distribution alignment, and the next class marginal."""
    unaligned = sharding.gather_rows(evidence.probabilities, spec.unlabeled_batch_size, axis=2)
    if spec.alignment.power:
        class_weights = spec.alignment.compute_class_weights(class_marginal, unaligned)
        evidence = evidence._replace(
            probabilities=reweight_classes(evidence.probabilities, class_weights),
            plain=reweight_classes(evidence.plain, class_weights),
        )
    return evidence, spec.alignment.update_marginal(class_marginal, unaligned)


def compute_pseudo_labels(
    spec: StepSpec, state: TrainState, batch: Batch, key: Array
) -> tuple[TrainState, Targets]:
    """Runs the teacher on the pool batch, then the criterion, the gate and the sharing rule.

    Args:
        spec: The parts.
        state: The state before the step.
        batch: This device's shard.
        key: Equal on all devices.

    Returns:
        The state with its gate state and class marginal updated, and the pool batch's targets.
    """
    if spec.selection is None:
        empty = jnp.zeros((len(spec.views), 0))
        probabilities = jnp.zeros((len(spec.views), 1, 0, spec.num_classes))
        return state, Targets(jnp.int32(empty), empty, probabilities)

    criterion, batch_size = spec.selection.criterion, spec.unlabeled_batch_size
    augmentation_key, dropout_key = jax.random.split(key)
    variables = tuple(
        view.ema_variables if spec.use_ema_teacher else view.variables for view in state.views
    )
    inputs = augment_inputs(spec.teacher_augmentation, augmentation_key, batch.pool, batch_size)
    evidence = compute_evidence(spec.views, variables, inputs, dropout_key, criterion.passes)
    evidence, class_marginal = _align_evidence(spec, state.class_marginal, evidence)
    if criterion.needs_labelled:
        labeled_inputs = augment_inputs(None, key, batch.labeled, spec.batch_size)
        labeled_features = tuple(
            apply_deterministic(view, view_variables, labeled_inputs)[1]
            for view, view_variables in zip(spec.views, variables, strict=True)
        )
        evidence = evidence._replace(
            labelled_features=sharding.gather_rows(labeled_features, spec.batch_size),
            labels=sharding.gather_rows(batch.targets[:, 0], spec.batch_size),
        )

    labels, scores = sharding.gather_rows(apply_criterion(criterion, evidence), batch_size, axis=1)
    probabilities = sharding.gather_rows(evidence.probabilities, batch_size, axis=2)
    indices, features, main = sharding.gather_rows(
        (batch.pool.indices, evidence.features, inputs.main), batch_size
    )
    scored = Scored(labels, scores, probabilities.mean(1), indices, batch.pool_size, features)
    gate_state, weights = spec.selection.gate.update(state.gate_state, scored, batch.progress)
    labels, weights = spec.selection.sharing(labels, jnp.float32(weights))

    state = state.replace(gate_state=gate_state, class_marginal=class_marginal)
    return state, Targets(labels, weights, probabilities, features, main)
