"""One co-training iteration: fit the views to the soft labels, weight the terms, and relabel.

The logits are a weighted sum of terms, in the order of `Term`, followed by one for each view.
"""

import enum
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.algorithms.anchor_graph import average_neighbors
from ssl_cotrain.algorithms.discriminant_analysis import (
    MIN_CLASS_SIZE,
    Discriminant,
    fit_discriminant,
)
from ssl_cotrain.algorithms.stacking import fit_term_weights
from ssl_cotrain.algorithms.temperature_scaling import compute_confidence, match_temperature
from ssl_cotrain.models.cotrained_classifier import Head
from ssl_cotrain.training.cotraining_problem import CotrainingProblem
from ssl_cotrain.training.state import UNLABELED


class Term(enum.IntEnum):
    """The index of a term's weight. The first view's is `VIEWS`."""

    NAMES = 0
    PROBE = 1
    PROPAGATION = 2
    NEIGHBORS = 3
    CLASS_SIZES = 4
    VIEWS = 5


# The medians of the weights' prior. The views share `_VIEWS_WEIGHT`.
_PROBE_WEIGHT = 2.0
_PROPAGATION_WEIGHT = 4.5
_NEIGHBORS_WEIGHT = 3.5
_CLASS_SIZES_WEIGHT = 0.45
_VIEWS_WEIGHT = 0.7
# Tempering views whose classes overlap would merge the class means. Their weight therefore rises,
# by a bounded factor, until the median gap between the top two log-likelihoods is this large.
_MIN_VIEWS_MARGIN = 3.0
_MAX_VIEWS_GAIN = 4.0
_UNCHECKED_NAMES_DECAY = 0.5  # Without labels, the iterations weight the names by this much less.
_MANIFOLD_VIEWS_WEIGHT = 0.02
# The standard deviations of their logarithms. The probe's is wide, so that it can take over.
_LOG_WEIGHT_STDDEV = 0.5
_LOG_PROBE_WEIGHT_STDDEV = 1.5
_LOG_VIEW_WEIGHT_STDDEV = 0.8
_LOG_COMMON_SCALE_STDDEV = 0.7

_EXCLUDED_CLASS_LOGIT = -1e4
_STABILITY_PSEUDO_COUNT = 3  # The weight of the label-free accuracy estimate, in held-out labels.
_ERRORS_PER_MOVED_PREDICTION = (1.0, 2.0)  # Where few predictions moved, and where many did.
_MAX_LABEL_FREE_ERROR_RATE = 0.45
_MOVED_FRACTION_SCALE = 0.1  # The fraction up to which the first of those applies.
# Weights fitted to n labels are overconfident by a factor of about base + excess / (n + 2).
_BASE_TEMPERATURE, _EXCESS_TEMPERATURE = 0.9, 6.0
_MAX_SAMPLE_MATRIX_SIZE = 2**18  # Anchors × classes, for the temperature and the losses.


class FittedTerms(NamedTuple):
    """What one iteration fits to the soft labels.

    Attributes:
        logits: For each term, an array that broadcasts to `[num_members, num_anchors, num_classes]`.
        discriminants: Member 0's, for each view.
    """

    logits: tuple[np.ndarray, ...]
    discriminants: tuple[Discriminant, ...]


@jax.jit
def _fit_views(
    soft_labels: Array, view_features: tuple[Array, ...], indices: Array, edge_weights: Array
) -> tuple[list[Array], tuple[Discriminant, ...]]:
    """Returns the logits of the terms from `Term.NEIGHBORS` on, and member 0's discriminants."""
    logits = [
        jax.vmap(average_neighbors, (0, None, None))(soft_labels, indices, edge_weights),
        jnp.log(soft_labels.sum(1, keepdims=True) + MIN_CLASS_SIZE),
    ]
    discriminants = []
    for features in view_features:
        # Not `vmap`: concurrent batched LAPACK calls can deadlock XLA's CPU thread pool.
        fitted = jax.lax.map(functools.partial(fit_discriminant, features), soft_labels)
        logits.append(features @ fitted.kernel + fitted.bias[:, None] + fitted.corrections)
        discriminants.append(jax.tree.map(lambda array: array[0], fitted))
    return logits, tuple(discriminants)


def fit_terms(problem: CotrainingProblem, soft_labels: np.ndarray) -> FittedTerms:
    """The M-step: fits each view to the joint `[num_members, num_anchors, num_classes]` soft labels."""
    logits, discriminants = jax.device_get(
        _fit_views(
            soft_labels, problem.view_features, problem.matches.indices, problem.edge_weights
        )
    )
    priors = problem.names.logits[None], problem.probe_logits, problem.propagated_logits
    return FittedTerms((*priors, *logits), discriminants)


def get_prior_weights(problem: CotrainingProblem, terms: FittedTerms | None) -> np.ndarray:
    """Returns the `[num_terms]` weights that apply without held-out labels.

    Args:
        problem: The problem.
        terms: From `fit_terms`. With None, the terms that are fitted to soft labels get weight 0.
    """
    weights = np.zeros(Term.VIEWS + len(problem.view_weights), np.float32)
    weights[: Term.NEIGHBORS] = problem.names.weight, _PROBE_WEIGHT, _PROPAGATION_WEIGHT
    if terms is None:
        return weights
    if (problem.member_labels == UNLABELED).all():
        weights[Term.NAMES] *= _UNCHECKED_NAMES_DECAY
    weights[Term.NEIGHBORS], weights[Term.CLASS_SIZES] = _NEIGHBORS_WEIGHT, _CLASS_SIZES_WEIGHT
    weights[Term.VIEWS :] = _choose_views_weight(problem, terms) * problem.view_weights
    return weights


def _choose_views_weight(problem: CotrainingProblem, terms: FittedTerms) -> float:
    if problem.has_manifold_classes:
        return _MANIFOLD_VIEWS_WEIGHT
    log_likelihoods = _gather_sample_terms(problem, terms)[..., Term.VIEWS :] @ problem.view_weights
    margin = np.median(np.ptp(np.sort(log_likelihoods, axis=1)[:, -2:], axis=1))
    weight = _MIN_VIEWS_MARGIN / (margin + 1e-9)
    return float(np.clip(weight, _VIEWS_WEIGHT, _MAX_VIEWS_GAIN * _VIEWS_WEIGHT))


def _gather_terms(terms: FittedTerms, members: np.ndarray | int, anchors: np.ndarray) -> np.ndarray:
    """Returns `[len(anchors), num_classes, num_terms]` logits."""
    shape = terms.logits[Term.PROBE].shape
    return np.stack([np.broadcast_to(term, shape)[members, anchors] for term in terms.logits], -1)


def _gather_sample_terms(problem: CotrainingProblem, terms: FittedTerms) -> np.ndarray:
    """Returns member 0's terms on a fixed sample of the pool, or of the labels if there is none."""
    count = len(problem.pool_positions) or len(problem.vectors)
    stride = math.ceil(count * len(problem.names.bias) / _MAX_SAMPLE_MATRIX_SIZE)
    return _gather_terms(terms, 0, np.arange(0, count, stride))


def fit_weights(
    problem: CotrainingProblem, terms: FittedTerms, uses_soft_labels: bool
) -> np.ndarray:
    """Weights the terms by cross-validation.

    That calibrates the logits, weights the views, and falls back to the probe where the classes are
    not clusters.

    Args:
        problem: The problem.
        terms: From `fit_terms`.
        uses_soft_labels: Whether to include the terms that are fitted to the soft labels.

    Returns:
        `[num_terms]` weights.
    """
    prior_weights = get_prior_weights(problem, terms if uses_soft_labels else None)
    stddevs = np.full(len(prior_weights), _LOG_WEIGHT_STDDEV)
    stddevs[Term.PROBE], stddevs[Term.VIEWS :] = _LOG_PROBE_WEIGHT_STDDEV, _LOG_VIEW_WEIGHT_STDDEV
    members, anchors, labels = problem.held_out
    held_out_terms = _gather_terms(terms, members, anchors)
    held_out_terms[:, _find_excluded_classes(problem)] = _EXCLUDED_CLASS_LOGIT
    log_covariance = np.diag(stddevs**2) + _LOG_COMMON_SCALE_STDDEV**2
    return fit_term_weights(held_out_terms, labels, prior_weights, log_covariance)


def _find_excluded_classes(problem: CotrainingProblem) -> np.ndarray:
    """Returns the `[num_classes]` mask of classes that neither a label nor a name describes."""
    has_label = np.isin(np.arange(len(problem.names.bias)), problem.member_labels[0])
    return ~has_label & (problem.names.weight == 0)


def _get_exclusion_bias(problem: CotrainingProblem) -> np.ndarray:
    return np.float32(_EXCLUDED_CLASS_LOGIT) * _find_excluded_classes(problem)


@jax.jit
def _relabel_anchors(
    terms: tuple[Array, ...],
    weights: Array,
    bias: Array,
    member_labels: Array,
    accepted_labels: Array,
    unaccepted_weight: float,
) -> Array:
    logits = sum((weights[index] * term for index, term in enumerate(terms)), bias)
    # Member 0 has seen the held-out labels, so the others take only its decision to accept.
    pseudo_labels = logits.argmax(-1).at[0].set(accepted_labels)
    pseudo_labels = jnp.where(accepted_labels == UNLABELED, UNLABELED, pseudo_labels)
    labels = jnp.where(member_labels == UNLABELED, pseudo_labels, member_labels)
    return jnp.where(
        (labels == UNLABELED)[..., None],
        unaccepted_weight * jax.nn.softmax(logits),
        jax.nn.one_hot(labels, len(bias)),
    )


def compute_soft_labels(
    problem: CotrainingProblem,
    term_logits: tuple[np.ndarray, ...],
    weights: np.ndarray,
    accepted_labels: np.ndarray,
    unaccepted_weight: float,
) -> np.ndarray:
    """The E-step: one-hot vectors for given and accepted labels, and probabilities elsewhere.

    Args:
        problem: The problem.
        term_logits: As in `FittedTerms`.
        weights: `[num_terms]`.
        accepted_labels: `[num_anchors]` labels that the criterion accepted, or `UNLABELED`.
        unaccepted_weight: Multiplies the probabilities.

    Returns:
        `[num_members, num_anchors, num_classes]` soft labels.
    """
    bias, labels = _get_exclusion_bias(problem), problem.member_labels
    return np.asarray(
        _relabel_anchors(term_logits, weights, bias, labels, accepted_labels, unaccepted_weight)
    )


def compute_sample_logits(
    problem: CotrainingProblem, terms: FittedTerms, weights: np.ndarray
) -> np.ndarray:
    """Returns member 0's `[num_examples, num_classes]` logits on a fixed sample of the pool."""
    return _gather_sample_terms(problem, terms) @ weights + _get_exclusion_bias(problem)


def compute_held_out_logits(
    problem: CotrainingProblem, terms: FittedTerms, weights: np.ndarray
) -> np.ndarray:
    """Returns the `[num_held_out, num_classes]` cross-validated logits."""
    members, anchors, _ = problem.held_out
    return _gather_terms(terms, members, anchors) @ weights + _get_exclusion_bias(problem)


def choose_temperature(
    problem: CotrainingProblem, terms: FittedTerms, weights: np.ndarray
) -> float:
    """Returns the divisor of the logits that calibrates the confidence.

    The weights are calibrated only as far as there are held-out labels. Without them, the error
    rate is estimated from the fraction of predictions that the iterations moved away from the
    priors.

    Args:
        problem: The problem.
        terms: From `fit_terms`.
        weights: From `fit_weights`.
    """
    logits = compute_sample_logits(problem, terms, weights)
    prior_logits = compute_sample_logits(problem, terms, get_prior_weights(problem, None))
    moved = (logits.argmax(1) != prior_logits.argmax(1)).mean()
    error_rate = moved * np.clip(moved / _MOVED_FRACTION_SCALE, *_ERRORS_PER_MOVED_PREDICTION)
    num_held_out = len(problem.held_out.labels)
    accuracy = np.average(
        [compute_confidence(logits).mean(), 1 - min(error_rate, _MAX_LABEL_FREE_ERROR_RATE)],
        weights=[num_held_out, _STABILITY_PSEUDO_COUNT],
    )
    min_temperature = max(_BASE_TEMPERATURE + _EXCESS_TEMPERATURE / (num_held_out + 2), 1)
    return max(match_temperature(logits, float(accuracy)), min_temperature if num_held_out else 1)


def build_head(
    problem: CotrainingProblem,
    terms: FittedTerms,
    soft_labels: np.ndarray,
    weights: np.ndarray,
    view: int | None = None,
) -> Head:
    """Expresses member 0's logits as a function of any example's features.

    Args:
        problem: The problem.
        terms: From `fit_terms(problem, soft_labels)`.
        soft_labels: `[num_members, num_anchors, num_classes]`.
        weights: `[num_terms]`.
        view: The one view whose Gaussians to use, at the weight of all; None uses all.

    Returns:
        A head that gives each unlabeled anchor the weighted sum of its terms.
    """
    view_weights = weights[Term.VIEWS :]
    if view is not None:
        view_weights = view_weights.sum() * (np.arange(len(view_weights)) == view)
    kernels, biases, corrections = zip(
        *(
            [weight * array for array in discriminant]
            for weight, discriminant in zip(view_weights, terms.discriminants, strict=True)
        ),
        strict=True,
    )
    bias = (
        weights[Term.NAMES] * problem.names.bias
        + weights[Term.CLASS_SIZES] * terms.logits[Term.CLASS_SIZES][0, 0]
        + _get_exclusion_bias(problem)
    )
    return Head(
        name_kernel=weights[Term.NAMES] * problem.names.kernel,
        probe_kernel=weights[Term.PROBE] * problem.probe_kernel,
        kernel=np.concatenate(kernels),
        bias=sum(biases, bias),
        anchor_logits=weights[Term.PROPAGATION] * problem.propagated_scores
        + weights[Term.NEIGHBORS] * soft_labels[0],
        anchor_corrections=np.sum(corrections, axis=0),
    )
