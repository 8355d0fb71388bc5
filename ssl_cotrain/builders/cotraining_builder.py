"""Builds co-training on frozen features from a resolved config."""

import itertools
import logging
import math
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.algorithms import gates
from ssl_cotrain.builders.method_builder import build_criterion, build_selection
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.configuration.setting import DefaultThreshold
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.cotrained_classifier import CotrainedClassifier
from ssl_cotrain.training.cotraining_problem import (
    ClassNameEmbeddings,
    ViewColumns,
    prepare_problem,
)
from ssl_cotrain.training.cotraining_trainer import CotrainingTrainer
from ssl_cotrain.training.state import TrainingData

log = logging.getLogger(__name__)

_MIN_BUDGETED_ROUNDS = 3  # `train.budget` does not reduce the rounds below this.


def _find_gradient_requirement(config: ConfigDict, on_vectors: bool) -> str | None:
    """Returns the first part of the config that only gradient training can run."""
    if not on_vectors:
        return "a backbone that is trained on pixels"
    if not isinstance(config.model.backbone, str):
        return "your own module as model.backbone"
    if config.pretext.tasks:
        return f"pretext.tasks={config.pretext.tasks}"
    if config.loss.extra:
        return "loss.extra"
    if isinstance(build_criterion(config.select).gate, gates.BATCH_GATES):
        return "a select.criterion that learns its thresholds from batches"
    return None


def resolve_cotraining_config(config: ConfigDict, on_vectors: bool) -> ConfigDict:
    """Resolves `train.solver="auto"`, and makes a shipped threshold constant under co-training.

    Args:
        config: Its `model.backbone` is resolved.
        on_vectors: Whether the views read frozen features or ready-made vectors.

    Returns:
        The config, with `train.solver` either "gradient" or "cotraining".
    """
    if config.train.solver == "gradient":
        return config
    if requirement := _find_gradient_requirement(config, on_vectors):
        if config.train.solver == "cotraining":
            raise UserError(f"train.solver='cotraining' cannot be combined with {requirement}.")
        return override_config(config, {"train.solver": "gradient"})
    select = config.select
    values = {"train.solver": "cotraining"}
    # A ramp lets a network's confidence grow. Here confidence is calibrated in every round.
    if isinstance(select.threshold, DefaultThreshold) and select.final_threshold is not None:
        values["select.threshold"] = select.final_threshold
    return override_config(config, values)


def _split_view_columns(view_columns: ViewColumns, num_model_views: int) -> ViewColumns:
    """Cuts each column range into equal parts, if the config asks for more views than there are."""
    num_parts = math.ceil(num_model_views / len(view_columns))
    parts: list[tuple[int, int]] = []
    for start, stop in view_columns:
        bounds = np.unique(np.linspace(start, stop, num_parts + 1).round().astype(int))
        parts.extend(itertools.pairwise(bounds.tolist()))
    return tuple(parts)


def build_cotraining_views(
    config: ConfigDict, num_classes: int, view_columns: ViewColumns
) -> tuple[CotrainedClassifier, ...]:
    """Builds the `model.views` classifiers of a `Predictor`.

    Args:
        config: A resolved config.
        num_classes: The number of logits.
        view_columns: Each frozen backbone's `(start, stop)`; `((0, dim),)` for ready-made vectors.

    Returns:
        Equal modules. They differ in their variables.
    """
    view_columns = _split_view_columns(view_columns, config.model.views)
    return (
        CotrainedClassifier(num_classes, view_columns, config.model.dropout),
    ) * config.model.views


def build_cotraining_trainer(
    config: ConfigDict,
    data: TrainingData,
    num_classes: int,
    view_columns: ViewColumns,
    text_embeddings: Sequence[np.ndarray | None] = (),
) -> CotrainingTrainer:
    """Prepares the graph and the priors, and builds the trainer.

    Args:
        config: A resolved config.
        data: Its inputs are vectors.
        num_classes: The number of logits.
        view_columns: As in `build_cotraining_views`.
        text_embeddings: For each backbone, the `[num_classes, stop - start]` embeddings of the
            class names, or None. The first that is given is used. Empty for no class-name prior.

    Returns:
        The trainer, whose variables fit `build_cotraining_views`.
    """
    available_names = (
        ClassNameEmbeddings(embeddings, columns)
        for embeddings, columns in zip(text_embeddings, view_columns, strict=False)
        if embeddings is not None
    )
    class_names = next(available_names, None)
    num_labels, pool_size = len(data.labeled.labels), len(data.pool_indices)
    if not num_labels and class_names is None:
        raise UserError(
            "Training with no labels requires model.use_class_names=True and a backbone with a "
            f"text tower, got model.backbone={config.model.backbone!r}."
        )
    if num_labels + pool_size < 2:
        raise UserError(f"Training requires at least 2 images, got {num_labels + pool_size}.")
    log.info("Building the neighbour graph and the priors.")
    problem = prepare_problem(
        data,
        num_classes=num_classes,
        view_columns=_split_view_columns(view_columns, config.model.views),
        class_names=class_names,
        max_pool_examples=config.cotraining.max_examples,
        seed=config.seed,
    )
    train = config.train
    num_rounds = max(round(train.rounds * train.budget), min(train.rounds, _MIN_BUDGETED_ROUNDS))
    return CotrainingTrainer(
        problem=problem,
        data=data,
        selection=build_selection(config.select, num_classes),
        num_rounds=num_rounds,
        iterations_per_round=config.cotraining.iterations,
        num_model_views=config.model.views,
        unaccepted_weight=config.cotraining.unaccepted_weight,
        keep_accepted=config.select.keep,
        seed=config.seed,
    )
