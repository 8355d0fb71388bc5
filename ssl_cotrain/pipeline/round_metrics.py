"""The rows of `rounds.csv`. Hidden and test labels are read here only to measure."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import Json
from ssl_cotrain.data.dataset import UNKNOWN_LABEL, Dataset
from ssl_cotrain.evaluation.metrics import compute_mean
from ssl_cotrain.training.inference import ScoredPredictions
from ssl_cotrain.training.pseudo_labeling import SelectionResult

HELD_OUT_SPLITS = ("test", "validation")
_STATUS_NAMES = {
    "test_accuracy": "test",
    "validation_accuracy": "validation",
    "pseudo_coverage": "accepted",
}

RoundRow = dict[str, Json]


class RoundPredictions(NamedTuple):
    """What the model predicts at the end of a round.

    Attributes:
        selection: On the pool, or on a sample of it.
        held_out: On `test` and `validation`, where they exist.
        held_out_rows: The rows of each of those splits that were predicted.
    """

    selection: SelectionResult
    held_out: dict[str, ScoredPredictions]
    held_out_rows: dict[str, np.ndarray]


def get_true_labels(
    dataset: Dataset, split: str, positions: np.ndarray | None = None
) -> np.ndarray:
    """Returns true class indices, which are negative where unknown or of no class.

    Args:
        dataset: The run's data.
        split: `pool`, `test` or `validation`.
        positions: `[num_examples]` positions within the pool; by default the whole split.

    Returns:
        `[num_examples]` class indices.
    """
    if split != "pool":
        return dataset.encode_labels(getattr(dataset, split).class_names)
    indices = dataset.pool_indices if positions is None else dataset.pool_indices[positions]
    return dataset.encode_labels(dataset.train.class_names[indices])


def start_row(index: int, step: int, losses: Mapping[str, float]) -> RoundRow:
    """Returns the row of round `index` in column order, with None for what is still to measure."""
    metrics = [f"{split}_accuracy" for split in HELD_OUT_SPLITS]
    metrics += ["pseudo_precision", "pseudo_coverage", "disagreement"]
    loss_columns = {f"loss_{name}": value for name, value in losses.items()}
    return {"round": index, "step": step, **dict.fromkeys(metrics), **loss_columns}


def measure_round(dataset: Dataset, predictions: RoundPredictions, num_views: int) -> RoundRow:
    """Measures a round's predictions.

    Args:
        dataset: Holds the true labels.
        predictions: What to measure.
        num_views: The number of views; one alone has no disagreement.

    Returns:
        The metrics by column name; None where the true labels are unknown.
    """
    selection = predictions.selection
    accepted_labels = selection.accepted_labels
    true_labels = get_true_labels(dataset, "pool", selection.pool_positions)
    is_accepted = accepted_labels >= 0
    is_measurable = is_accepted & (true_labels != UNKNOWN_LABEL)
    class_counts = np.bincount(accepted_labels[is_accepted], minlength=len(dataset.classes))
    accuracies = {
        f"{split}_accuracy": compute_mean(
            scored.labels == get_true_labels(dataset, split)[predictions.held_out_rows[split]]
        )
        for split, scored in predictions.held_out.items()
    }
    return accuracies | {
        "pseudo_precision": compute_mean((accepted_labels == true_labels)[is_measurable]),
        "pseudo_coverage": compute_mean(is_accepted),
        "disagreement": compute_mean(selection.predictions.views_disagree)
        if num_views > 1
        else None,
        "class_mix": class_counts.tolist(),
    }


def format_status(row: RoundRow) -> str:
    """Returns a row's main metrics, for the progress bar."""
    known = {name: row[key] for key, name in _STATUS_NAMES.items() if row[key] is not None}
    return ", ".join(f"{name} {value:.1%}" for name, value in known.items())
