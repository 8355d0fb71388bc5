"""Prepares all that stays fixed during co-training: anchors, graph, folds and priors.

Co-training runs for several *members* at once. Member 0 has every label and becomes the model. Each
other member lacks one fold of the labels, so its logits on that fold are a cross-validation.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
import scipy.special

from ssl_cotrain.algorithms import anchor_graph, cotraining_priors
from ssl_cotrain.algorithms.anchor_graph import AnchorMatches
from ssl_cotrain.algorithms.cotraining_priors import NamePrior, NormalEquations
from ssl_cotrain.algorithms.descriptors import center_and_normalize, fit_centering, l2_normalize
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.algorithms.subsampling import shuffle_within_classes, subsample, subsample_by_class
from ssl_cotrain.algorithms.view_projection import ViewProjection, fit_components, project_views
from ssl_cotrain.models.cotrained_classifier import Anchors, Constants
from ssl_cotrain.training.state import UNLABELED, TrainingData

ViewColumns = tuple[tuple[int, int], ...]

# Bounds on time and memory. A matrix size is examples × classes.
_MAX_POOL_MATRIX_SIZE = 5_000_000
_MAX_LABELED_ANCHORS = 4096
_MAX_FOLDS_MATRIX_SIZE = 2**22
_MAX_HELD_OUT_MATRIX_SIZE = 2**18
_MAX_POISSON_MATRIX_SIZE = 2**17
_CHUNK_SIZE = 1024

_NUM_FOLDS = 5
_MIN_COMPONENTS, _MAX_COMPONENTS = 128, 512
_COMPONENTS_PER_CLASS = 2
_LABELS_PER_COMPONENT = 8
_SECONDARY_VIEW_WEIGHT = 0.5  # The prior weight of each later view, relative to the first.
_MAX_VIEW_WEIGHT_LABELS = 512
_VIEW_SCORE_OFFSET = 2.0
_PROBE_PENALTY = 0.05
_RIDGE_PENALTY = 0.4
_NAME_RESIDUAL_FRACTION = 0.8  # Of the names' probabilities, subtracted from the propagated labels.


class ClassNameEmbeddings(NamedTuple):
    """`[num_classes, stop - start]` text embeddings, and the `(start, stop)` columns they match."""

    embeddings: np.ndarray
    columns: tuple[int, int]


class HeldOutLabels(NamedTuple):
    """`[num_held_out]` labeled anchors, each with the member that lacks its label."""

    members: np.ndarray
    anchors: np.ndarray
    labels: np.ndarray


@dataclasses.dataclass(frozen=True)
class CotrainingProblem:
    """The inputs of every co-training iteration.

    Attributes:
        constants: The projections and the anchors.
        vectors: `[num_anchors, dim]` raw features.
        pool_positions: `[num_unlabeled_anchors]` indices into the pool, of the first anchors.
        view_weights: `[num_views]`, summing to 1.
        view_features: For each view, `[num_anchors, num_components]` reduced features.
        matches: Each anchor's neighbors.
        edge_weights: `[num_anchors, num_candidates]`.
        member_labels: `[num_members, num_anchors]` class indices, or `UNLABELED`.
        held_out: The cross-validation's labels. A class's only label is never among them.
        names: The class-name prior; its weight is 0 if there is none.
        probe_kernel: `[dim + num_views, num_classes]`, member 0's linear probe.
        probe_logits: `[num_members, num_anchors, num_classes]`.
        propagated_scores: `[num_anchors, num_classes]`, member 0's.
        propagated_logits: `[num_members, num_anchors, num_classes]`, the neighbors' mean of those.
        has_manifold_classes: Whether the propagated scores come from Poisson learning.
    """

    constants: Constants
    vectors: np.ndarray
    pool_positions: np.ndarray
    view_weights: np.ndarray
    view_features: tuple[np.ndarray, ...]
    matches: AnchorMatches
    edge_weights: np.ndarray
    member_labels: np.ndarray
    held_out: HeldOutLabels
    names: NamePrior
    probe_kernel: np.ndarray
    probe_logits: np.ndarray
    propagated_scores: np.ndarray
    propagated_logits: np.ndarray
    has_manifold_classes: bool


_project_views = jax.jit(project_views, static_argnums=1)
_search_anchors = jax.jit(anchor_graph.search_anchors)


@jax.jit
def _weight_anchor_edges(matches: AnchorMatches) -> tuple[jax.Array, jax.Array]:
    radii = anchor_graph.compute_radii(matches)
    return radii, anchor_graph.compute_edge_weights(matches, radii)


def _assign_folds(
    anchor_labels: np.ndarray, num_classes: int, seed: int
) -> tuple[np.ndarray, HeldOutLabels]:
    """Returns each member's `[num_members, num_anchors]` labels, and those that it lacks."""
    anchors = shuffle_within_classes(anchor_labels, seed)
    anchors = anchors[anchor_labels[anchors] != UNLABELED]
    anchors = anchors[np.bincount(anchor_labels[anchors])[anchor_labels[anchors]] > 1]
    affordable_folds = max(_MAX_FOLDS_MATRIX_SIZE // (len(anchor_labels) * num_classes), 1)
    num_folds = min(_NUM_FOLDS, affordable_folds, len(anchors))
    members = 1 + np.arange(len(anchors)) % _NUM_FOLDS
    max_count = max(_MAX_HELD_OUT_MATRIX_SIZE // num_classes, 1)
    chosen = subsample(np.flatnonzero(members <= num_folds), max_count, seed)
    held_out = HeldOutLabels(members[chosen], anchors[chosen], anchor_labels[anchors[chosen]])
    member_labels = np.tile(anchor_labels, (1 + num_folds, 1))
    member_labels[held_out.members, held_out.anchors] = UNLABELED
    return member_labels, held_out


def _weight_views(unit_views: list[np.ndarray], labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns `[num_views]` weights that favor the views which predict the `[num_anchors]` labels."""
    weights = np.array([1] + [_SECONDARY_VIEW_WEIGHT] * (len(unit_views) - 1), np.float32)
    indices = subsample(np.flatnonzero(labels != UNLABELED), _MAX_VIEW_WEIGHT_LABELS, seed)
    if len(indices) and len(unit_views) > 1:
        targets = _make_targets(labels[indices], labels.max() + 1)
        scores = [
            cotraining_priors.compute_explained_variance(view[indices], targets, _RIDGE_PENALTY)
            for view in unit_views
        ]
        # The offset is of the order of the scores' sampling error, which it keeps from deciding.
        weights *= (np.array(scores) + _VIEW_SCORE_OFFSET / np.sqrt(len(indices))) ** 2
    return weights / weights.sum()


def _fit_projections(
    vectors: np.ndarray, labels: np.ndarray, view_columns: ViewColumns, num_classes: int, seed: int
) -> tuple[ViewProjection, ...]:
    num_components = max(
        _COMPONENTS_PER_CLASS * num_classes, (labels != UNLABELED).sum() // _LABELS_PER_COMPONENT
    )
    num_components = min(max(num_components, _MIN_COMPONENTS), _MAX_COMPONENTS)
    views = [vectors[:, start:stop] for start, stop in view_columns]
    centerings = [fit_centering(view) for view in views]
    unit_views = list(map(center_and_normalize, centerings, views))
    weights = _weight_views(unit_views, labels, seed)
    return tuple(
        ViewProjection(centering, fit_components(view, num_components), np.asarray(np.sqrt(weight)))
        for centering, view, weight in zip(centerings, unit_views, weights, strict=True)
    )


def _match_anchors(features: np.ndarray) -> AnchorMatches:
    """Searches the anchors for their own neighbors, in chunks of one shape."""
    count, anchors = len(features), jax.device_put(features)
    chunk_size = min(_CHUNK_SIZE, count)
    chunks = [
        _search_anchors(features[np.arange(start, start + chunk_size) % count], anchors, count)
        for start in range(0, count, chunk_size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)


def _fit_names(
    vectors: np.ndarray,
    class_names: ClassNameEmbeddings | None,
    anchor_labels: np.ndarray,
    num_classes: int,
) -> tuple[NamePrior, np.ndarray]:
    """Returns the prior as a function of all the columns, and the mask of those that it reads."""
    mask = np.zeros(vectors.shape[1], np.float32)
    kernel = np.zeros((len(mask), num_classes), np.float32)
    if class_names is None:
        zeros = np.zeros(num_classes, np.float32)
        return NamePrior(kernel, zeros, zeros[None], 0.0), mask
    columns, labeled = slice(*class_names.columns), np.flatnonzero(anchor_labels != UNLABELED)
    prior = cotraining_priors.fit_name_prior(
        l2_normalize(vectors[:, columns]),
        l2_normalize(class_names.embeddings.astype(np.float32)),
        labeled,
        anchor_labels[labeled],
    )
    mask[columns], kernel[columns] = 1, prior.kernel
    return prior._replace(kernel=kernel), mask


def _make_targets(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns centered one-hot vectors."""
    return (labels[:, None] == np.arange(num_classes)) - np.float32(1 / num_classes)


def _fit_probes(
    normalized: np.ndarray,
    member_labels: np.ndarray,
    num_classes: int,
    extra: NormalEquations | None,
) -> np.ndarray:
    """Returns `[num_members, dim, num_classes]` kernels."""
    kernels = []
    for labels in member_labels:
        is_labeled = labels != UNLABELED
        targets = _make_targets(labels[is_labeled], num_classes)
        kernels.append(
            cotraining_priors.fit_ridge(normalized[is_labeled], targets, _PROBE_PENALTY, extra)
        )
    return np.stack(kernels)


def _propagate_labels(
    features: np.ndarray, graph: scipy.sparse.csr_array, member_labels: np.ndarray, names: NamePrior
) -> tuple[list[np.ndarray], bool]:
    """Returns each member's `[num_anchors, num_classes]` scores, and `has_manifold_classes`."""
    num_classes = len(names.bias)
    labeled_sets = [
        LabeledSet(np.flatnonzero(labels != UNLABELED), labels[labels != UNLABELED])
        for labels in member_labels
    ]
    scores = []
    for indices, labels in labeled_sets:
        targets = _make_targets(labels, num_classes)
        if names.weight:  # The labels then correct the names instead of repeating them.
            expected = scipy.special.softmax(names.weight * names.logits[indices], axis=1)
            targets -= _NAME_RESIDUAL_FRACTION * (expected - 1 / num_classes)
        kernel = cotraining_priors.fit_ridge(features[indices], targets, _RIDGE_PENALTY)
        scores.append(cotraining_priors.diffuse_scores(graph, features @ kernel))
    if names.weight or scores[0].size > _MAX_POISSON_MATRIX_SIZE:
        return scores, False

    predict = functools.partial(cotraining_priors.predict_along_graph, graph)
    graph_labels = predict(*labeled_sets[0])
    if not cotraining_priors.are_classes_manifolds(graph, graph_labels, scores[0].argmax(1)):
        return scores, False
    predictions = [graph_labels, *(predict(*labeled) for labeled in labeled_sets[1:])]
    return [_make_targets(labels, num_classes) for labels in predictions], True


def prepare_problem(
    data: TrainingData,
    *,
    num_classes: int,
    view_columns: ViewColumns,
    class_names: ClassNameEmbeddings | None,
    max_pool_examples: int,
    seed: int,
) -> CotrainingProblem:
    """Computes everything that does not depend on the pseudo-labels.

    Args:
        data: Its inputs are vectors. It has at least two examples, and labels or `class_names`.
        num_classes: The number of classes.
        view_columns: Each view's `(start, stop)` in the vectors.
        class_names: The text embeddings, if a view has a text tower.
        max_pool_examples: The maximum number of unlabeled anchors.
        seed: Seeds the choice of anchors and folds.

    Returns:
        The problem. Its size does not grow with the pool beyond `max_pool_examples`.
    """
    max_pool_examples = min(max_pool_examples, _MAX_POOL_MATRIX_SIZE // num_classes)
    pool_positions = subsample(np.arange(len(data.pool_indices)), max_pool_examples, seed)
    max_labeled = max(_MAX_LABELED_ANCHORS, 2 * num_classes)
    is_anchor = np.zeros(len(data.labeled.labels), bool)
    is_anchor[subsample_by_class(data.labeled.labels, max_labeled, seed)] = True
    labeled, extra_labeled = data.labeled.take(is_anchor), data.labeled.take(~is_anchor)
    anchor_indices = np.concatenate([data.pool_indices[pool_positions], labeled.indices])
    vectors = np.asarray(data.inputs.main[anchor_indices], np.float32)
    anchor_labels = np.pad(labeled.labels, (len(pool_positions), 0), constant_values=UNLABELED)
    member_labels, held_out = _assign_folds(anchor_labels.astype(np.int32), num_classes, seed)

    projections = _fit_projections(vectors, anchor_labels, view_columns, num_classes, seed)
    normalized, features = jax.device_get(_project_views(projections, view_columns, vectors))
    view_ends = np.cumsum([projection.components.shape[1] for projection in projections])

    matches = _match_anchors(features)
    radii, edge_weights = jax.device_get(_weight_anchor_edges(matches))
    row_offsets = np.arange(0, edge_weights.size + 1, edge_weights.shape[1])
    graph = scipy.sparse.csr_array(
        (edge_weights.ravel(), matches.indices.ravel(), row_offsets), (len(vectors),) * 2, copy=True
    )
    graph.eliminate_zeros()

    def read_extra_chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(extra_labeled.labels), _CHUNK_SIZE):
            indices, labels = (array[start : start + _CHUNK_SIZE] for array in extra_labeled)
            chunk = np.asarray(data.inputs.main[indices], np.float32)
            normalized_chunk, _ = _project_views(projections, view_columns, chunk)
            yield np.asarray(normalized_chunk), _make_targets(labels, num_classes)

    extra = cotraining_priors.accumulate_normal_equations(read_extra_chunks())
    probe_kernels = _fit_probes(normalized, member_labels, num_classes, extra)
    names, name_mask = _fit_names(vectors, class_names, anchor_labels, num_classes)
    scores, has_manifold_classes = _propagate_labels(features, graph, member_labels, names)
    anchors = Anchors(features, radii, np.asarray(len(pool_positions), np.int32))
    return CotrainingProblem(
        constants=Constants(projections, anchors, name_mask),
        vectors=vectors,
        pool_positions=pool_positions,
        view_weights=np.array([projection.scale**2 for projection in projections]),
        view_features=tuple(np.split(features, view_ends[:-1], axis=1)),
        matches=matches,
        edge_weights=edge_weights,
        member_labels=member_labels,
        held_out=held_out,
        names=names,
        probe_kernel=probe_kernels[0],
        probe_logits=normalized @ probe_kernels,
        propagated_scores=scores[0],
        propagated_logits=np.stack([graph @ member_scores for member_scores in scores]),
        has_manifold_classes=has_manifold_classes,
    )
