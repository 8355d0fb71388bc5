"""Rejects combinations of config keys that cannot run."""

import itertools
from collections.abc import Iterator

import optax
from ml_collections import ConfigDict

from ssl_cotrain.algorithms import gates
from ssl_cotrain.builders.loss_builder import POOL_LOSS_TERMS, get_extra_terms
from ssl_cotrain.builders.method_builder import build_criterion, uses_unlabeled_batch
from ssl_cotrain.errors import UserError

_MULTI_VIEW_LOSS_TERMS = ("beta", "agreement", "adversarial", "co_teaching")


def _find_conflicts(config: ConfigDict) -> Iterator[str]:
    """Yields a message for each requirement that the config violates."""
    select, loss, train, num_views = config.select, config.loss, config.train, config.model.views
    gate = build_criterion(select).gate

    if not uses_unlabeled_batch(config):
        requirement = f"requires train.pool_batch > 0, got {train.pool_batch or 0}"
        for name in POOL_LOSS_TERMS:
            if loss[name]:
                yield f"loss.{name}={loss[name]} {requirement}"
        if isinstance(gate, gates.BATCH_GATES):
            yield f"select.criterion learns its thresholds from pool batches, so it {requirement}"
        if select.alignment:
            yield f"select.alignment={select.alignment} {requirement}"
    if num_views == 1:
        for name in _MULTI_VIEW_LOSS_TERMS:
            if loss[name]:
                yield f"loss.{name}={loss[name]} requires model.views >= 2, got 1"
        if select.sharing == "others":
            yield "select.sharing='others' requires model.views >= 2, got 1"
    if loss.fairness and (select.top_share or not isinstance(gate, gates.SelfAdaptive)):
        yield (
            f"loss.fairness={loss.fairness} requires select.criterion='freematch' and "
            "select.top_share=0"
        )
    if select.averaged_teacher and not train.average:
        yield f"select.averaged_teacher=True requires train.average > 0, got {train.average}"
    if select.keep and train.schedule == "steps" and train.solver == "gradient":
        yield "select.keep=True requires train.schedule='growing' or 'alternating', got 'steps'"
    if train.restart and train.schedule != "growing":
        yield f"train.restart=True requires train.schedule='growing', got {train.schedule!r}"
    if loss.ladder and not config.model.noise:
        yield f"loss.ladder={loss.ladder} requires model.noise > 0, got 0"
    if loss.pretext and not config.pretext.joint_tasks:
        yield f"loss.pretext={loss.pretext} requires pretext.joint_tasks, got none"
    if config.pretext.tasks and config.pretext.joint_tasks:
        yield "pretext.tasks and pretext.joint_tasks cannot be combined; set one of them to ()"
    if not isinstance(loss.ramp_shape, str) and not loss.ramp:
        yield "A function as loss.ramp_shape requires loss.ramp > 0, got 0"


def _find_invalid_objects(config: ConfigDict) -> Iterator[str]:
    """Yields a message for each of a user's objects that cannot serve as its key's part."""
    train, pretext = config.train, config.pretext
    schedules = [("train.decay", train.decay), ("loss.ramp_shape", config.loss.ramp_shape)]
    functions = [
        *schedules,
        *((f"augment.{key}", config.augment[key]) for key in ("labelled", "teacher", "student")),
        *(("pretext.tasks", task) for task in pretext.tasks),
        *(("pretext.joint_tasks", task) for task in pretext.joint_tasks),
        ("select.sharing", config.select.sharing),
    ]
    for key, value in functions:
        if not (isinstance(value, str) or callable(value)):
            yield f"{key} must be a name or a function, got {value!r}"
    for key, value in schedules:
        if getattr(value, "__module__", "").startswith("optax."):
            yield (
                f"{key} takes a function of progress, from 0 to 1, but an optax schedule counts "
                "steps. Pass it to an optax optimiser in train.optimizer instead"
            )
    if not isinstance(train.optimizer, str | optax.GradientTransformation):
        yield (
            "train.optimizer must be a name or an optax.GradientTransformation, such as "
            f"optax.lion(1e-4), got {train.optimizer!r}"
        )
    for term in get_extra_terms(config.loss).values():
        if not callable(term):
            yield f"loss.extra must hold functions, got {term!r}"
    gate = build_criterion(config.select).gate
    if gate is not None and not (hasattr(gate, "init") and hasattr(gate, "update")):
        yield "The gate of select.criterion must have the methods init and update"


def validate_config(config: ConfigDict) -> None:
    """Raises a `UserError` for the first combination of keys that cannot run."""
    for message in itertools.chain(_find_invalid_objects(config), _find_conflicts(config)):
        raise UserError(f"{message}.")
