"""Measures how well a criterion's scores separate correct from incorrect pseudo-labels."""

import jax
import jax.numpy as jnp
import numpy as np

from ssl_cotrain.algorithms import gates
from ssl_cotrain.comparison.records import Measurement
from ssl_cotrain.evaluation.metrics import COVERAGES, compute_mean, compute_precision_at_coverage
from ssl_cotrain.training.pseudo_labeling import ACCEPTED_WEIGHT

REPORTED_COVERAGES = {f"precision_at_{percent}": percent / 100 for percent in (25, 50, 75, 90)}


def compute_aurc(scores: np.ndarray, is_correct: np.ndarray) -> float:
    """Computes the area under the risk-coverage curve.

    Args:
        scores: `[num_examples]`. Rejected examples, at minus infinity, tie for the last rank.
        is_correct: `[num_examples]` booleans.

    Returns:
        The error rate of the k best-scored examples, averaged over every k.
    """
    coverages = np.arange(1, len(scores) + 1) / len(scores)
    precisions = compute_precision_at_coverage(np.nan_to_num(scores), is_correct, coverages)
    return float(1 - precisions.mean())


def _compute_precisions(
    scores: np.ndarray, is_correct: np.ndarray, coverages: np.ndarray
) -> list[float | None]:
    precisions = compute_precision_at_coverage(scores, is_correct, coverages)
    return [None if np.isnan(precision) else float(precision) for precision in precisions]


def _apply_gate(gate: gates.Gate, scored: gates.Scored, num_classes: int) -> np.ndarray | None:
    """Returns what the gate accepts at progress 0, or None if that depends on a learned state."""
    state = gates.init_gate(gate, num_classes, scored.labels.shape[1])
    if jax.tree.leaves(state) and not isinstance(gate, gates.Threshold):
        return None
    _, weights = gate.update(state, scored, jnp.float32(0))
    return np.asarray(weights[0]) >= ACCEPTED_WEIGHT


def measure_criterion(
    gate: gates.Gate, scored: gates.Scored, true_labels: np.ndarray, num_classes: int
) -> Measurement:
    """Measures the first view's scores, at fixed coverages and under the criterion's gate.

    Args:
        gate: The criterion's gate, or its threshold.
        scored: `[num_views, num_examples]` labels and scores.
        true_labels: `[num_examples]` class indices.
        num_classes: The number of classes.

    Returns:
        The metrics on the pool. `precision` and `coverage` are None for a gate with state.
    """
    is_correct = np.asarray(scored.labels[0]) == true_labels
    scores = np.asarray(scored.scores[0])
    scores = np.where(np.isnan(scores), -np.inf, scores)  # NaN exceeds no threshold.
    aurc = compute_aurc(scores, is_correct)
    precisions = _compute_precisions(scores, is_correct, np.array([*REPORTED_COVERAGES.values()]))
    is_accepted = _apply_gate(gate, scored, num_classes)
    metrics = {
        "aurc": aurc,
        "mean_precision": 1 - aurc,
        **dict(zip(REPORTED_COVERAGES, precisions, strict=True)),
        "error": 1 - float(is_correct.mean()),
        "precision": None if is_accepted is None else compute_mean(is_correct[is_accepted]),
        "coverage": None if is_accepted is None else compute_mean(is_accepted),
    }
    curve = _compute_precisions(scores, is_correct, COVERAGES)
    return Measurement("pool", metrics, precision_curve=curve)
