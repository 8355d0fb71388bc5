"""Calibrates a trained model's confidence, and estimates its accuracy without hidden labels."""

from typing import NamedTuple

import numpy as np

from ssl_cotrain.algorithms.labeled_set import NO_LABELS, LabeledSet
from ssl_cotrain.algorithms.subsampling import subsample
from ssl_cotrain.algorithms.temperature_scaling import fit_temperature, match_temperature
from ssl_cotrain.evaluation.ood_detection import OOD_FALSE_POSITIVE_RATE, OOD_THRESHOLD
from ssl_cotrain.evaluation.stability import compute_stability, convert_to_accuracy
from ssl_cotrain.models.classifier import Inputs, Variables
from ssl_cotrain.training.inference import Predictor, predict_and_score
from ssl_cotrain.training.state import TrainingData

_LABELS_PER_HELD_OUT_LABEL = 5
# With fewer, holding some out costs accuracy, and they are too few to calibrate on.
_MIN_LABELS_PER_CLASS = 25
_MAX_HELD_OUT_LABELS = 500
_MAX_EXAMPLES = 2000
_MAX_MATRIX_SIZE = 2**22  # Examples × classes.
_MIN_PROBABILITY = 1e-37


def split_calibration_set(labeled: LabeledSet, seed: int) -> LabeledSet:
    """Returns one label in five of each class, to calibrate on, unless the labels are few."""
    classes = np.unique(labeled.labels)
    if len(labeled.labels) < _MIN_LABELS_PER_CLASS * len(classes):
        return NO_LABELS
    order = np.random.default_rng(seed).permutation(len(labeled.indices))
    groups = (order[labeled.labels[order] == label] for label in classes)
    chosen = np.concatenate([group[: len(group) // _LABELS_PER_HELD_OUT_LABEL] for group in groups])
    return labeled.take(subsample(chosen, _MAX_HELD_OUT_LABELS, seed))


class CalibrationExamples(NamedTuple):
    """Examples whose labels the model has not trained on.

    Attributes:
        inputs: On the host.
        labeled: Rows of `inputs`, and their labels.
        description: Names them in `Calibration.source`.
    """

    inputs: Inputs
    labeled: LabeledSet
    description: str


class Calibration(NamedTuple):
    """The divisor of the logits, and a description of what it was fitted to."""

    temperature: float = 1.0
    source: str | None = None


def _predict_logits(
    predictor: Predictor, variables: tuple[Variables, ...], inputs: Inputs, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a bounded sample of positions in `indices`, and their log-probabilities."""
    max_count = min(_MAX_EXAMPLES, _MAX_MATRIX_SIZE // predictor.views[0].num_classes)
    positions = subsample(np.arange(len(indices)), max_count, 0)
    probabilities = predict_and_score(
        predictor, variables, inputs, indices[positions], extras=frozenset({"probabilities"})
    ).probabilities
    return positions, np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def calibrate_model(
    predictor: Predictor,
    variables: tuple[Variables, ...],
    data: TrainingData,
    held_out: CalibrationExamples | None = None,
    expected_accuracy: float | None = None,
) -> Calibration:
    """Fits a temperature to an estimate of the pool's accuracy, and refines it on held-out labels.

    Args:
        predictor: The networks, and how they predict.
        variables: Each view's.
        data: What they were trained on. On images, the estimate is the stability of the pool's
            predictions under augmentation.
        held_out: The labels to refine it on, if any.
        expected_accuracy: The estimate for vectors, if label propagation gave one.

    Returns:
        The calibration; a temperature of 1 if there is nothing to fit it to.
    """
    calibration, source = Calibration(), "cross-validation of the labels"
    if len(data.pool_indices) and data.inputs.main.ndim > 2:
        stability = compute_stability(predictor, variables, data.inputs, data.pool_indices)
        expected_accuracy = convert_to_accuracy(stability)
        source = "the stability of predictions under augmentation"
    if expected_accuracy:
        _, logits = _predict_logits(predictor, variables, data.inputs, data.pool_indices)
        calibration = Calibration(match_temperature(logits, expected_accuracy), source)
    if held_out is None:
        return calibration
    indices, labels = held_out.labeled
    positions, logits = _predict_logits(predictor, variables, held_out.inputs, indices)
    temperature = fit_temperature(logits, labels[positions], calibration.temperature)
    return Calibration(temperature, f"{len(positions)} {held_out.description}")


def estimate_accuracy(confidence: np.ndarray, ood_scores: np.ndarray) -> float | None:
    """Estimates the fraction of predictions that is correct, as their mean confidence.

    No prediction is correct for an example of no class. The detector also flags a few inliers, so
    only the flagged examples beyond that rate count as wrong.

    Args:
        confidence: `[num_examples]` calibrated top probabilities.
        ood_scores: `[num_examples]`, from `compute_ood_scores`.

    Returns:
        The estimate, or None if there is no example.
    """
    if not len(confidence):
        return None
    is_ood = ood_scores > OOD_THRESHOLD
    inlier_fraction = OOD_FALSE_POSITIVE_RATE / max(is_ood.mean(), OOD_FALSE_POSITIVE_RATE)
    return float(np.where(is_ood, inlier_fraction * confidence, confidence).mean())
