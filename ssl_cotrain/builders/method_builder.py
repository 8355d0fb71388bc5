"""From a resolved config to a `Method`."""

import dataclasses
import functools
import logging
from typing import cast

import jax
import optax
from ml_collections import ConfigDict

from ssl_cotrain.algorithms import gates
from ssl_cotrain.algorithms.alignment import DistributionAlignment
from ssl_cotrain.algorithms.augmentations import (
    STANDARD_DISTORTION,
    Augmentation,
    Distort,
    FeatureNoise,
    RandAugment,
)
from ssl_cotrain.algorithms.criteria import CRITERIA, Criterion
from ssl_cotrain.algorithms.optimizers import Optimizer
from ssl_cotrain.algorithms.schedules import LEARNING_RATE_SHAPES, Schedule
from ssl_cotrain.algorithms.sharing import SHARING_RULES
from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.builders.loss_builder import POOL_LOSS_TERMS, build_loss_terms
from ssl_cotrain.builders.user_part import UserPart, get_part
from ssl_cotrain.configuration.setting import DefaultThreshold
from ssl_cotrain.errors import UserError, make_unknown_name_error
from ssl_cotrain.models.classifier import Classifier, View
from ssl_cotrain.training.method import Method, Phase, Selection, StepSpec

log = logging.getLogger(__name__)

_FEATURE_NOISE_RATE = 0.3  # Of the augmentation of vectors, at `augment.strength=1`.

# The `steps` schedule has fewer rounds than `train.rounds` if they would be too short.
_MIN_STEPS_PER_ROUND, _MIN_ROUNDS = 50, 3
# The first round of `alternating` is short, so only a `train.budget` below 0.1 shortens it.
_FIRST_ROUND_BUDGET_FACTOR = 10
_CALIBRATION_ROUND_FRACTION = 0.7  # The calibration set is excluded from this part of the rounds.
_FUSED_STEP_COUNT = 16
# With `select.scale_momentum`, a gate's statistics average over this fraction of the steps.
_MOMENTUM_HORIZON_FRACTION = 0.01
_MIN_MOMENTUM_HORIZON = 10


@dataclasses.dataclass(frozen=True, eq=False)
class _UserOptimizer(Optimizer):
    """An optax transformation that includes its own learning rate and weight decay."""

    transformation: optax.GradientTransformation = dataclasses.field(kw_only=True)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def build(self) -> optax.GradientTransformation:
        return self.transformation


def build_criterion(select: ConfigDict) -> Criterion:
    """Returns the criterion that the `select` section names or holds, with its pass count set."""
    value = select.criterion
    if isinstance(value, str):
        if value not in CRITERIA:
            raise make_unknown_name_error("select.criterion", value, CRITERIA)
        criterion = CRITERIA[value]
    elif isinstance(value, Criterion) or callable(value):
        criterion = value if isinstance(value, Criterion) else Criterion(value)
        gate = criterion.gate
        if gate is not None and type(gate).__module__ != gates.__name__:
            gate = UserPart(gate)
        criterion = dataclasses.replace(
            criterion, score=functools.partial(criterion.score), gate=gate
        )
    else:
        raise UserError(
            f"select.criterion must be a name, a Criterion or a score function, got {value!r}."
        )
    if not criterion.passes:
        return criterion
    if select.passes == 1:
        raise UserError("select.passes must be at least 2, or 0 for the criterion's own, got 1.")
    return dataclasses.replace(criterion, passes=select.passes or criterion.passes)


def resolve_thresholds(select: ConfigDict) -> dict[str, ConfigValue]:
    """Replaces a shipped config's thresholds if the criterion scores on a scale of its own.

    Args:
        select: The `select` section. A threshold that the user set is never replaced.

    Returns:
        Overrides by dotted key; none if the criterion has no `threshold`.
    """
    criterion_threshold = build_criterion(select).threshold
    if criterion_threshold is None:
        return {}
    replacements = {"threshold": float(criterion_threshold), "final_threshold": None}
    return {
        f"select.{name}": value
        for name, value in replacements.items()
        if isinstance(select[name], DefaultThreshold)
    }


def _build_gate(select: ConfigDict, gate: gates.Gate | None, step_count: int) -> gates.Gate:
    """Configures the criterion's `gate`, or returns the one that replaces it."""
    if select.top_share:
        return gates.TopFraction(select.top_share)
    overrides = resolve_thresholds(select)
    threshold = gates.Threshold(
        select.class_thresholds or overrides.get("select.threshold", select.threshold),
        overrides.get("select.final_threshold", select.final_threshold),
    )
    if isinstance(gate, gates.Curriculum):
        return gates.Curriculum(threshold)
    is_shipped = isinstance(select.criterion, str)
    if isinstance(gate, gates.BATCH_GATES) and is_shipped and select.scale_momentum:
        horizon = max(_MOMENTUM_HORIZON_FRACTION * step_count, _MIN_MOMENTUM_HORIZON)
        return dataclasses.replace(gate, momentum=min(1 - 1 / horizon, gates.PAPER_MOMENTUM))
    return threshold if gate is None else gate


def build_selection(select: ConfigDict, num_classes: int, step_count: int = 0) -> Selection:
    """Builds the parts that select pseudo-labels.

    Args:
        select: The `select` section.
        num_classes: The number of classes.
        step_count: The run's minimum number of steps, for `select.scale_momentum`.

    Returns:
        The criterion, the gate and the sharing rule.
    """
    criterion = build_criterion(select)
    if len(select.class_thresholds) not in (0, num_classes):
        raise UserError(
            f"select.class_thresholds needs one entry for each of {num_classes} classes, "
            f"got {len(select.class_thresholds)}."
        )
    gate = _build_gate(select, criterion.gate, step_count)
    return Selection(criterion, gate, get_part(select.sharing, SHARING_RULES))


def _warn_about_threshold_scale(select: ConfigDict, selection: Selection) -> None:
    """Warns if a user's score, whose scale is unknown, meets a shipped config's threshold."""
    gate = selection.gate
    is_inherited = isinstance(gate, gates.Threshold) and isinstance(gate.start, DefaultThreshold)
    if is_inherited and not isinstance(select.criterion, str):
        log.warning(
            "select.criterion has no threshold, so it uses the config's, %g, which is meant for "
            "probabilities. Set Criterion(threshold=...) or select.threshold.",
            select.threshold,
        )


def uses_unlabeled_batch(config: ConfigDict) -> bool:
    """Returns whether each step takes pool examples."""
    if config.train.pool_batch is None:
        return any(config.loss[name] for name in POOL_LOSS_TERMS)
    return config.train.pool_batch > 0


def _build_augmentation(augment: ConfigDict, key: str, on_vectors: bool) -> Augmentation | None:
    name = augment[key]
    if not isinstance(name, str):
        return UserPart(name)
    if name == "none" or (on_vectors and name == "weak"):
        return None
    if on_vectors:
        return FeatureNoise(_FEATURE_NOISE_RATE * augment.strength)
    augmentations: dict[str, Distort | RandAugment] = {
        "weak": Distort(shift=augment.weak_shift),
        "distort": STANDARD_DISTORTION.scale_limits(augment.strength, augment.geometry),
        "randaugment": RandAugment(),
    }
    return dataclasses.replace(
        augmentations[name], flip=augment.flip, interpolation=augment.interpolation
    )


def _build_optimizer(train: ConfigDict) -> tuple[Optimizer, Schedule]:
    """Returns the optimizer, and the factor of its updates as a function of progress."""
    shape, peak_rate = get_part(train.decay, LEARNING_RATE_SHAPES), train.learning_rate
    if not isinstance(train.optimizer, str):
        return _UserOptimizer(transformation=train.optimizer), shape
    optimizer = Optimizer(train.optimizer, train.weight_decay)
    return optimizer, lambda progress: peak_rate * shape(progress)


def _build_schedule(train: ConfigDict) -> list[tuple[Phase, ...]]:
    """Returns the phases of each round of `train.schedule`."""
    make_phase = functools.partial(Phase, balanced=train.balanced)
    if train.schedule == "growing":
        min_steps, epochs = round(train.fewest_steps * train.budget), train.epochs * train.budget
        return [(make_phase(("labels", "accepted"), min_steps, epochs),)] * train.rounds
    if train.schedule == "alternating":
        epochs = train.epochs * min(train.budget * _FIRST_ROUND_BUDGET_FACTOR, 1)
        first_round: tuple[Phase, ...] = (make_phase(("labels",), epochs=epochs),)
        # The labels join the accepted examples, or a class with none accepted would be forgotten.
        later_round = (
            make_phase(("accepted", "labels"), epochs=1),
            make_phase(("labels",), epochs=1),
        )
        return [first_round, *[later_round] * max(round(train.rounds * train.budget), 1)]
    step_count = max(round(train.steps * train.budget), 1)
    max_rounds = max(step_count // _MIN_STEPS_PER_ROUND, min(step_count, _MIN_ROUNDS))
    round_count = min(train.rounds, max_rounds)
    return [
        (make_phase(("labels",), (step_count + index) // round_count),)
        for index in range(round_count)
    ]


def _build_rounds(config: ConfigDict) -> tuple[tuple[Phase, ...], ...]:
    """Adds the propagated labels to the early rounds, and excludes the calibration set from them."""
    rounds = _build_schedule(config.train)

    def set_sources(index: int, phase: Phase) -> Phase:
        uses_propagated = config.guesses.share and index / len(rounds) < config.guesses.until
        if uses_propagated and "labels" in phase.sources:
            phase = dataclasses.replace(phase, sources=(*phase.sources, "propagated"))
        is_early = (index + 1) / len(rounds) <= _CALIBRATION_ROUND_FRACTION
        return dataclasses.replace(phase, excludes_calibration_set=is_early)

    return tuple(
        tuple(set_sources(index, phase) for phase in phases) for index, phases in enumerate(rounds)
    )


def get_steps_per_dispatch(config: ConfigDict, on_vectors: bool) -> int:
    """Returns `train.fused_steps`. By default steps are fused unless a CPU runs convolutions."""
    is_fused = on_vectors or jax.default_backend() != "cpu"
    return config.train.fused_steps or (_FUSED_STEP_COUNT if is_fused else 1)


def equalize_class_counts(method: Method, select: ConfigDict) -> Method:
    """Returns `method` with the alignment of `select.balanced_alignment`, unless that is 0."""
    if not select.balanced_alignment:
        return method
    alignment = dataclasses.replace(
        method.step.alignment, power=select.balanced_alignment, equalizes_counts=True
    )
    return dataclasses.replace(method, step=dataclasses.replace(method.step, alignment=alignment))


def build_method(
    config: ConfigDict, views: tuple[View, ...], on_vectors: bool, has_pool: bool
) -> Method:
    """Builds the parts that the loop runs.

    Args:
        config: A resolved config.
        views: The networks. Only a `Classifier` can take gradient steps.
        on_vectors: Whether they read vectors instead of pixels.
        has_pool: Whether the data has unlabeled examples.

    Returns:
        The method.
    """
    if on_vectors and config.pretext.joint_tasks:
        raise UserError("pretext.joint_tasks requires pixels, but the views read feature vectors.")
    train = config.train
    rounds = _build_rounds(config)
    step_count = sum(phase.min_steps for phases in rounds for phase in phases)
    selection = build_selection(config.select, views[0].num_classes, step_count)
    _warn_about_threshold_scale(config.select, selection)
    optimizer, learning_rate = _build_optimizer(train)
    terms = build_loss_terms(config, len(views), has_pool)
    unlabeled_batch_size = train.pool_batch if has_pool else 0
    step = StepSpec(
        views=cast(tuple[Classifier, ...], views),
        terms=tuple(weighted.term for weighted in terms.values()),
        optimizer=optimizer,
        batch_size=train.batch,
        unlabeled_batch_size=unlabeled_batch_size,
        selection=selection if unlabeled_batch_size else None,
        labeled_augmentation=_build_augmentation(config.augment, "labelled", on_vectors),
        teacher_augmentation=_build_augmentation(config.augment, "teacher", on_vectors),
        student_augmentation=_build_augmentation(config.augment, "student", on_vectors),
        noise_std=config.model.noise,
        ema_decay=train.average,
        use_ema_teacher=config.select.averaged_teacher,
        alignment=DistributionAlignment(
            config.select.alignment, config.select.alignment_uncertainty
        ),
        steps_per_dispatch=get_steps_per_dispatch(config, on_vectors),
    )
    return Method(
        step=step,
        rounds=rounds,
        learning_rate=learning_rate,
        term_weights={name: weighted.weight for name, weighted in terms.items()},
        selection=selection,
        keep_accepted=config.select.keep,
        restart=train.restart,
        cycle_per_round=train.restart or train.cycle_per_round,
    )
