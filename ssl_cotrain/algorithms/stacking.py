"""Stacking: the weights of several logit terms, fitted to held-out labels."""

import numpy as np
import scipy.optimize

_MAX_LOG_RATIO = 7.0  # Keeps the line search finite.


def fit_term_weights(
    terms: np.ndarray, labels: np.ndarray, prior_weights: np.ndarray, log_covariance: np.ndarray
) -> np.ndarray:
    """Finds the weights under which the softmax of the terms' sum best predicts the labels.

    The weights have a log-normal prior, so a few labels move them little and many decide them.

    Args:
        terms: `[num_examples, num_classes, num_terms]` logits, computed without these labels.
        labels: `[num_examples]` class indices; there may be none.
        prior_weights: `[num_terms]` medians. A weight of 0 stays 0.
        log_covariance: `[num_terms, num_terms]`, the prior covariance of the weights' logarithms.

    Returns:
        `[num_terms]` maximum a posteriori weights.
    """
    margins = np.float64(terms - terms[np.arange(len(labels)), labels][:, None])
    precision = np.linalg.inv(log_covariance)

    def compute_cost_and_gradient(log_ratios: np.ndarray) -> tuple[float, np.ndarray]:
        weights = prior_weights * np.exp(log_ratios)
        logits = margins @ weights
        losses = np.logaddexp.reduce(logits, axis=1, keepdims=True)
        gradient = weights * np.tensordot(np.exp(logits - losses), margins, 2)
        prior_gradient = precision @ log_ratios
        return losses.sum() + log_ratios @ prior_gradient / 2, gradient + prior_gradient

    if not len(labels):
        return prior_weights
    result = scipy.optimize.minimize(
        compute_cost_and_gradient,
        np.zeros(len(prior_weights)),
        jac=True,
        bounds=[(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)] * len(prior_weights),
        tol=1e-5,
    )
    return (prior_weights * np.exp(result.x)).astype(np.float32)
