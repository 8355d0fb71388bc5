"""Builds the trainer that `train.solver` names, and what it needs before the first round."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms.class_balance import needs_equal_counts
from ssl_cotrain.algorithms.label_propagation import PropagatedLabels, propagate_labels
from ssl_cotrain.algorithms.labeled_set import NO_LABELS, LabeledSet
from ssl_cotrain.builders.cotraining_builder import build_cotraining_trainer
from ssl_cotrain.builders.method_builder import (
    build_criterion,
    build_method,
    build_selection,
    equalize_class_counts,
)
from ssl_cotrain.evaluation.calibration import split_calibration_set
from ssl_cotrain.pipeline.initialization import get_initial_variables
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.pipeline.trained_model import Model, get_view_columns
from ssl_cotrain.training.gradient_trainer import GradientTrainer
from ssl_cotrain.training.method import Method
from ssl_cotrain.training.state import TrainingData
from ssl_cotrain.training.trainer import RoundTrainer

log = logging.getLogger(__name__)


class TrainerSetup(NamedTuple):
    """A trainer, and how the confidence of its model will be calibrated.

    Attributes:
        trainer: Updates the model in each round.
        data: All that it may see.
        calibration_round: The last round that leaves out `data.calibration_set`, if there is one.
        expected_accuracy: Of the pool's labels, where label propagation can estimate it.
        calibrated_on: What the trainer itself fits the confidence to, if anything.
        zero_shot: Pool images with the classes that the names give them, if there are no labels.
    """

    trainer: RoundTrainer
    data: TrainingData
    calibration_round: int | None = None
    expected_accuracy: float | None = None
    calibrated_on: str | None = None
    zero_shot: LabeledSet | None = None


def build_untrained_model(plan: RunPlan) -> Model:
    """Returns the model without variables. Raises a `UserError` if it lacks required dropout."""
    config, dataset = plan.config, plan.dataset
    encoder = dataclasses.replace(plan.encoder, pretext=({},) * len(config.pretext.tasks))
    model = Model(config, dataset.classes, encoder, pixel_range=dataset.pixel_range)
    model.check_dropout("select.criterion", build_criterion(config.select).passes)
    model.check_dropout("predict.passes", config.predict.passes)
    return model


def build_model_and_method(plan: RunPlan) -> tuple[Model, Method]:
    """Returns the untrained model, and the method that trains it by gradient steps."""
    model = build_untrained_model(plan)
    on_vectors = model.encoder.make_example_inputs().main.ndim == 2
    has_pool = len(plan.dataset.pool_indices) > 0
    return model, build_method(plan.config, model.predictor.views, on_vectors, has_pool)


def validate_plan(plan: RunPlan) -> None:
    """Raises those errors of a config that show only once its parts are built."""
    if plan.config.train.solver == "gradient":
        build_model_and_method(plan)
    else:
        build_untrained_model(plan)
        build_selection(plan.config.select, len(plan.dataset.classes))


def embed_class_names(plan: RunPlan) -> tuple[np.ndarray | None, ...]:
    """Returns each frozen backbone's `[num_classes, width]` text embeddings, if the run uses them."""
    if not (plan.uses_class_names and plan.dataset.classes):
        return ()
    return plan.encoder.embed_class_names(plan.dataset.classes, plan.dataset.class_descriptions)


def set_up_trainer(plan: RunPlan, data: TrainingData) -> TrainerSetup:
    """Builds the run's trainer on the encoded `data`."""
    if plan.config.train.solver == "gradient":
        return _set_up_gradient_trainer(plan, data)
    view_columns = get_view_columns(plan.encoder)
    text_embeddings = embed_class_names(plan)
    trainer = build_cotraining_trainer(
        plan.config, data, len(plan.dataset.classes), view_columns, text_embeddings
    )
    if text_embeddings and not trainer.problem.names.weight:
        log.info("The class names do not predict the labels, so they are not used.")
    zero_shot = None if len(data.labeled.labels) else trainer.predict_zero_shot()
    return TrainerSetup(trainer, data, calibrated_on=trainer.calibrated_on, zero_shot=zero_shot)


def _set_up_gradient_trainer(plan: RunPlan, data: TrainingData) -> TrainerSetup:
    _, method = build_model_and_method(plan)
    early_rounds = [
        index for index, phases in enumerate(method.rounds) if phases[0].excludes_calibration_set
    ]
    data, propagated = _propagate_and_hold_out(plan, data, can_hold_out=bool(early_rounds))
    if needs_equal_counts(propagated, method.step.num_classes):
        method = equalize_class_counts(method, plan.config.select)
    # On pixels a network soon outdoes the propagation.
    expected_accuracy = None if data.inputs.main.ndim > 2 else propagated.accuracy
    trainer = GradientTrainer(method, data, plan.config.seed, get_initial_variables(plan))
    calibration_round = early_rounds[-1] if len(data.calibration_set.indices) else None
    return TrainerSetup(trainer, data, calibration_round, expected_accuracy)


def _propagate_and_hold_out(
    plan: RunPlan, data: TrainingData, can_hold_out: bool
) -> tuple[TrainingData, PropagatedLabels]:
    """Adds the propagated labels and the calibration set."""
    config, labeled = plan.config, data.labeled
    calibration_set = NO_LABELS
    # A source model has already trained on these labels.
    is_needed = config.predict.calibrate and not (plan.dataset.validation or plan.source_model)
    if can_hold_out and is_needed:
        calibration_set = split_calibration_set(labeled, config.seed)
    on_pixels = data.inputs.main.ndim > 2
    if on_pixels:  # On vectors the model is as good as the propagation, which gets every label.
        labeled = labeled.take(~np.isin(labeled.indices, calibration_set.indices))
    propagated = propagate_labels(
        data.inputs.main,
        labeled,
        data.pool_indices,
        fraction=config.guesses.share,
        max_images=config.guesses.images,
        seed=config.seed,
    )
    if not on_pixels and propagated.accuracy:  # That estimate calibrates the model.
        calibration_set = NO_LABELS
    return data._replace(calibration_set=calibration_set, propagated=propagated.labeled), propagated
