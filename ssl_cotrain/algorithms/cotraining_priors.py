"""The logits that co-training starts from: class names, a linear probe and propagated labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special

from ssl_cotrain.algorithms import neighbors

_NAME_LOGIT_SCALE = 100.0  # SigLIP's and CLIP's learned scales are close to this.
_NAME_CENTERING = 0.7  # The fraction of a class's mean logit that is treated as its prompt's bias.
_NAME_WEIGHT_GRID = np.linspace(0, 1.5, 16, dtype=np.float32)
_NAME_WEIGHT_DISCOUNT = 0.7  # The other terms see the same features, so the evidence overlaps.

_DIFFUSION_RATE = 0.7
_NUM_DIFFUSION_STEPS = 4
_MANIFOLD_CUT_RATIO = 4.0
_CUT_EPSILON = 1e-3


class NamePrior(NamedTuple):
    """A zero-shot classifier on unit image embeddings.

    Attributes:
        kernel: `[dim, num_classes]`.
        bias: `[num_classes]`.
        logits: `[num_examples, num_classes]`, of the examples that it was fitted to.
        weight: How far the labels confirm it; 0 if they do not.
    """

    kernel: np.ndarray
    bias: np.ndarray
    logits: np.ndarray
    weight: float


def fit_name_prior(
    image_embeddings: np.ndarray,
    text_embeddings: np.ndarray,
    labeled_indices: np.ndarray,
    labels: np.ndarray,
) -> NamePrior:
    """Removes each prompt's bias, and weights the names by their likelihood on the labels.

    Args:
        image_embeddings: `[num_examples, dim]` unit vectors.
        text_embeddings: `[num_classes, dim]` unit vectors.
        labeled_indices: `[num_labels]` indices into `image_embeddings`. With none, the names get
            the maximum weight.
        labels: `[num_labels]` class indices.

    Returns:
        The prior.
    """
    kernel = _NAME_LOGIT_SCALE * (text_embeddings - text_embeddings.mean(0)).T
    logits = image_embeddings @ kernel
    bias = -_NAME_CENTERING * logits.mean(0)
    logits += bias
    weight = _NAME_WEIGHT_GRID[-1]
    if len(labels):
        margins = logits[labeled_indices] - logits[labeled_indices, labels][:, None]
        weight = min(
            _NAME_WEIGHT_GRID,
            key=lambda candidate: scipy.special.logsumexp(candidate * margins, axis=1).sum(),
        )
    return NamePrior(kernel, bias, logits, _NAME_WEIGHT_DISCOUNT * float(weight))


class NormalEquations(NamedTuple):
    """The sufficient statistics of a regression: `[dim, dim]` XᵀX and `[dim, num_classes]` XᵀY."""

    gram: np.ndarray
    moments: np.ndarray


def accumulate_normal_equations(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]],
) -> NormalEquations | None:
    """Sums over chunks of `(features, targets)`. Returns None if there is no chunk."""
    total = None
    for features, targets in chunks:
        gram, moments = features.T @ features, features.T @ targets
        if total:
            gram, moments = total.gram + gram, total.moments + moments
        total = NormalEquations(gram, moments)
    return total


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, penalty: float, extra: NormalEquations | None = None
) -> np.ndarray:
    """Solves ridge regression in the smaller of its primal and dual forms.

    Args:
        features: `[num_examples, dim]`; there may be no example.
        targets: `[num_examples, num_classes]`.
        penalty: The L2 coefficient.
        extra: The statistics of further examples, which need not fit in memory.

    Returns:
        `[dim, num_classes]` coefficients.
    """

    def solve_regularized(gram: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        factor = scipy.linalg.lu_factor(gram + penalty * np.eye(len(gram), dtype=np.float32))
        return scipy.linalg.lu_solve(factor, rhs)

    if extra is None and len(features) < features.shape[1]:
        return features.T @ solve_regularized(features @ features.T, targets)
    gram, moments = extra or (0, 0)
    return solve_regularized(gram + features.T @ features, moments + features.T @ targets)


def compute_explained_variance(features: np.ndarray, targets: np.ndarray, penalty: float) -> float:
    """Returns the leave-one-out R² of ridge regression, or 0 if that is negative.

    Args:
        features: `[num_examples, dim]`, at least one example.
        targets: `[num_examples, num_classes]`, centered.
        penalty: The L2 coefficient.
    """
    inverse = np.linalg.inv(features @ features.T + penalty * np.eye(len(features)))
    residuals = inverse @ targets / np.diag(inverse)[:, None]
    return max(1 - float(np.square(residuals).sum() / (np.square(targets).sum() + 1e-9)), 0.0)


def diffuse_scores(graph: scipy.sparse.csr_array, scores: np.ndarray) -> np.ndarray:
    """Smooths `[num_nodes, num_classes]` scores by random walks with restarts on a stochastic graph."""
    smoothed = scores
    for _ in range(_NUM_DIFFUSION_STEPS):
        smoothed = (1 - _DIFFUSION_RATE) * scores + _DIFFUSION_RATE * (graph @ smoothed)
    return smoothed


def predict_along_graph(
    graph: scipy.sparse.csr_array, labeled_indices: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Returns each node's `[num_nodes]` class by Poisson learning."""
    classes, positions = np.unique(labels, return_inverse=True)
    targets = np.eye(len(classes), dtype=np.float32)[positions]
    return classes[neighbors.solve_poisson(graph + graph.T, labeled_indices, targets).argmax(1)]


def are_classes_manifolds(
    graph: scipy.sparse.csr_array, graph_labels: np.ndarray, linear_labels: np.ndarray
) -> bool:
    """Tests whether the classes are thin, curved sets, which a hyperplane cuts through.

    Args:
        graph: `[num_nodes, num_nodes]` edge weights.
        graph_labels: `[num_nodes]`, from `predict_along_graph`.
        linear_labels: `[num_nodes]`, from a smoothed linear classifier.

    Returns:
        Whether `graph_labels` cut far fewer edges than `linear_labels`.
    """
    graph_cut = neighbors.compute_cut_fraction(graph, graph_labels) + _CUT_EPSILON
    return neighbors.compute_cut_fraction(graph, linear_labels) > _MANIFOLD_CUT_RATIO * graph_cut
