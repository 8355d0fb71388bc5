"""A semi-supervised Gaussian mixture with tied covariance, for label propagation."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

_MAX_COMPONENTS = 256
_RIDGE_PENALTY = 0.3  # For unit vectors.
_SHRINKAGE = 0.6  # The fraction of the mean variance that is added to each component's.
_TEMPERATURE = 0.6
_PRIOR_WEIGHT = 7.0  # The weight of `prior_scores` in every iteration.
_INITIAL_PRIOR_WEIGHT = 1.5 * _PRIOR_WEIGHT
_POOL_PSEUDO_COUNT = 18  # The weight of the pool in a class mean, in labeled examples.


class PcaProjection(NamedTuple):
    """Centered vectors in the basis of their principal components.

    Attributes:
        vectors: `[num_vectors, num_components]`.
        variances: `[num_components]`.
    """

    vectors: np.ndarray
    variances: np.ndarray


def fit_pca(vectors: np.ndarray) -> PcaProjection:
    """Projects `[num_vectors, dim]` onto its leading principal components."""
    centered = vectors - vectors.mean(0)
    if centered.shape[1] > len(centered):
        variances, axes = np.linalg.eigh(centered @ centered.T / len(centered))
        rotated = axes * np.sqrt(len(centered) * variances.clip(0))
    else:
        variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
        rotated = centered @ axes
    return PcaProjection(
        rotated[:, -_MAX_COMPONENTS:].copy(), variances[-_MAX_COMPONENTS:].clip(1e-12)
    )


def compute_ridge_scores(
    vectors: np.ndarray, labeled_indices: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Scores all vectors by ridge regression on the labeled ones.

    Args:
        vectors: `[num_vectors, dim]`.
        labeled_indices: `[num_labels]` indices into `vectors`.
        targets: `[num_labels, num_classes]` one-hot labels.

    Returns:
        `[num_vectors, num_classes]` scores.
    """
    labeled = vectors[labeled_indices]
    gram = labeled.T @ labeled + _RIDGE_PENALTY * np.eye(vectors.shape[1], dtype=vectors.dtype)
    return vectors @ np.linalg.solve(gram, labeled.T @ (targets - targets.mean(0)))


def fit_gaussian_mixture(
    projection: PcaProjection,
    labeled_indices: np.ndarray,
    targets: np.ndarray,
    prior_scores: np.ndarray,
    num_steps: int = 40,
) -> np.ndarray:
    """Fits the mixture by expectation-maximization, and scores all vectors.

    The within-class covariance is the total covariance, which is diagonal after PCA, minus that
    of the class means. Woodbury's identity inverts it with one `[num_classes, num_classes]` solve.

    Args:
        projection: All vectors, labeled or not.
        labeled_indices: `[num_labels]` indices into those vectors.
        targets: `[num_labels, num_classes]` one-hot labels.
        prior_scores: `[num_vectors, num_classes]`; they initialize and regularize the iterations.
        num_steps: EM iterations.

    Returns:
        `[num_vectors, num_classes]` logits.
    """
    vectors, label_counts = projection.vectors, targets.sum(0)[:, None]
    precision = 1 / (projection.variances + _SHRINKAGE * projection.variances.mean())
    scores = _INITIAL_PRIOR_WEIGHT * prior_scores
    for _ in range(num_steps):
        responsibilities = softmax(scores, axis=1)
        responsibilities[labeled_indices] = targets
        sizes = responsibilities.sum(0)
        means = responsibilities.T @ vectors / sizes[:, None]
        # The factor above 1 keeps this matrix invertible.
        capacitance = np.diag(1.0001 * len(vectors) / sizes) - (means * precision) @ means.T
        centers = (targets.T @ vectors[labeled_indices] + _POOL_PSEUDO_COUNT * means) / (
            label_counts + _POOL_PSEUDO_COUNT
        )
        weights = centers * precision
        weights += weights @ means.T @ np.linalg.solve(capacitance, means * precision)
        log_posterior = vectors @ weights.T - (weights * centers).sum(1) / 2 + np.log(sizes)
        scores = log_posterior / _TEMPERATURE + _PRIOR_WEIGHT * prior_scores
    return scores
