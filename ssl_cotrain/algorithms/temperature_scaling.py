"""Temperature scaling (Guo et al., 2017), fitted to labels or to an estimated accuracy."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

_LOG_TEMPERATURE_BOUNDS = (-2.0, 4.0)
_LOG_TEMPERATURE_TOLERANCE = 0.01
_LOG_TEMPERATURE_PRIOR_STDDEV = 0.7  # A few labels cannot determine the temperature alone.
_MIN_LIKELIHOOD = 1e-4  # Bounds the influence of one wrong label.


def compute_confidence(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Returns the `[num_examples]` top probabilities of `[num_examples, num_classes]` logits."""
    return 1 / np.exp((logits - logits.max(1, keepdims=True)) / np.float32(temperature)).sum(1)


def _minimize_over_temperature(compute_cost: Callable[[float], float]) -> float:
    result = scipy.optimize.minimize_scalar(
        lambda log_temperature: compute_cost(np.exp(log_temperature)),
        bounds=_LOG_TEMPERATURE_BOUNDS,
        options={"xatol": _LOG_TEMPERATURE_TOLERANCE},
    )
    return float(np.exp(result.x))


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, prior_temperature: float = 1.0
) -> float:
    """Finds the temperature under which the top probability best predicts being correct.

    Args:
        logits: `[num_examples, num_classes]`, of examples that the model has not trained on.
        labels: `[num_examples]` class indices.
        prior_temperature: The median of the log-normal prior.

    Returns:
        The maximum a posteriori divisor of the logits.
    """
    is_correct = logits.argmax(1) == labels

    def compute_cost(temperature: float) -> float:
        confidence = compute_confidence(logits, temperature)
        likelihoods = np.where(is_correct, confidence, 1 - confidence) + _MIN_LIKELIHOOD
        z_score = np.log(temperature / prior_temperature) / _LOG_TEMPERATURE_PRIOR_STDDEV
        return z_score**2 / 2 - np.log(likelihoods, dtype=np.float64).sum()

    return _minimize_over_temperature(compute_cost)


def match_temperature(logits: np.ndarray, accuracy: float) -> float:
    """Returns the divisor of `[num_examples, num_classes]` logits that makes the mean confidence `accuracy`."""
    return _minimize_over_temperature(
        lambda temperature: abs(compute_confidence(logits, temperature).mean() - accuracy)
    )
