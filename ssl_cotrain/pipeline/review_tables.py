"""Chooses what a person should look at after a run, and writes it as review tables."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.evaluation.active_learning import suggest_queries
from ssl_cotrain.evaluation.label_errors import find_label_errors
from ssl_cotrain.evaluation.review_table import write_review_sample, write_review_table
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.pipeline.stages import TrainingOutput
from ssl_cotrain.storage.workdir import LABEL_ERRORS_FILE, REVIEW_FILE, SUGGESTIONS_FILE


class ReviewSelection(NamedTuple):
    """The actively chosen images.

    Attributes:
        suggested_positions: `[num_suggestions]` positions in the pool.
        label_errors: Labeled rows that look wrong, with the class that each resembles.
    """

    suggested_positions: np.ndarray
    label_errors: LabeledSet


def suggest_pool_positions(
    plan: RunPlan, values: np.ndarray, uncertainty: np.ndarray | None = None
) -> np.ndarray:
    """Chooses the pool images to label next, other than those that were skipped.

    Args:
        plan: The run's config and data.
        values: `[num_examples, ...]` encoded training images.
        uncertainty: `[pool_size]` in [0, 1]; None before there is a model.

    Returns:
        `[num_suggestions]` positions in the pool.
    """
    dataset = plan.dataset
    positions = np.flatnonzero(~np.isin(dataset.pool_indices, dataset.unsuggested_indices))
    seen = [dataset.labeled_indices, dataset.no_class_indices, dataset.unsuggested_indices]
    chosen = suggest_queries(
        values,
        dataset.pool_indices[positions],
        np.ones(len(positions)) if uncertainty is None else uncertainty[positions],
        np.concatenate(seen).astype(int),
        count=plan.config.predict.suggestions,
        seed=plan.config.seed,
        view_columns=plan.encoder.view_columns,
    )
    return positions[chosen]


def select_for_review(plan: RunPlan, output: TrainingOutput) -> ReviewSelection:
    """Returns the suggestions, and the likely label errors that nobody has answered yet."""
    dataset, data, predictions = plan.dataset, output.data, output.selection.predictions
    confidence = np.where(output.selection.is_ood, 0, predictions.confidence)
    errors = find_label_errors(
        data.inputs.main,
        data.labeled,
        LabeledSet(data.pool_indices, predictions.labels),
        confidence,
        seed=plan.config.seed,
        view_columns=plan.encoder.view_columns,
    )
    answered_indices = np.concatenate([dataset.confirmed_indices, dataset.unsuggested_indices])
    return ReviewSelection(
        suggest_pool_positions(plan, data.inputs.main, 1 - confidence),
        errors.take(~np.isin(errors.indices, answered_indices)),
    )


def write_review_tables(
    plan: RunPlan, output: TrainingOutput, selection: ReviewSelection, workdir: Path
) -> None:
    """Writes the audit sample, the suggestions and the label errors. Existing tables are kept.

    Args:
        plan: The run's config and data.
        output: From `train_model`.
        selection: From `select_for_review`.
        workdir: Where the tables go.
    """
    config, dataset = plan.config, plan.dataset
    classes = np.array(dataset.classes, object)
    ids = dataset.train.ids[dataset.pool_indices]
    labels = classes[output.selection.predictions.labels]
    positions, errors = selection
    write_review_sample(workdir / REVIEW_FILE, ids, labels, config.predict.review, config.seed)
    write_review_table(workdir / SUGGESTIONS_FILE, ids[positions], labels[positions])
    write_review_table(
        workdir / LABEL_ERRORS_FILE, dataset.train.ids[errors.indices], classes[errors.labels]
    )
