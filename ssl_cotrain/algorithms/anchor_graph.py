"""A k-NN graph over fixed anchor examples, which also links any new example to the anchors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ssl_cotrain.array_types import AnyArray

NUM_NEIGHBORS = 10  # An example's radius is its distance to this neighbor.
NUM_CANDIDATES = 20  # The nearest anchors that may have an edge, by either end's radius.
_KERNEL_DECAY = 4.0  # An edge at the radius has the weight exp(-_KERNEL_DECAY).
_MAX_RELATIVE_DISTANCE = 1.1  # Weights fall continuously to 0 at this multiple of the radius.
_MAX_SELF_DISTANCE = 1e-4  # Rounding moves an example's features by less, in squared distance.


class AnchorMatches(NamedTuple):
    """The anchors nearest to each example, nearest first, not counting the example itself.

    Attributes:
        indices: `[num_examples, num_candidates]` anchor indices.
        distances: `[num_examples, num_candidates]` squared Euclidean distances.
        nearest_index: `[num_examples]`, the nearest anchor, which may be the example itself.
        is_anchor: `[num_examples]`, whether it is.
    """

    indices: Array
    distances: Array
    nearest_index: Array
    is_anchor: Array


def search_anchors(
    features: Array, anchors: AnyArray, num_excludable: AnyArray | int
) -> AnchorMatches:
    """Finds each example's nearest anchors.

    Args:
        features: `[num_examples, dim]` unit vectors.
        anchors: `[num_anchors, dim]` unit vectors; at least two.
        num_excludable: An example that equals one of this many first anchors is left out of its
            own neighbors.

    Returns:
        The matches.
    """
    # The default precision of an accelerator is too low to recognize an example's own anchor.
    similarity = jnp.matmul(features, anchors.T, precision=jax.lax.Precision.HIGHEST)
    cosines, indices = jax.lax.top_k(similarity, min(NUM_CANDIDATES + 1, len(anchors)))
    # Without the barrier, XLA merges the slices below into `top_k` and then sorts whole rows.
    cosines, indices = jax.lax.optimization_barrier((cosines, indices))
    distances = jnp.maximum(2 - 2 * cosines, 0)
    is_anchor = (distances[:, 0] < _MAX_SELF_DISTANCE) & (indices[:, 0] < num_excludable)

    def skip_self(columns: Array) -> Array:
        return jnp.where(is_anchor[:, None], columns[:, 1:], columns[:, :-1])

    return AnchorMatches(skip_self(indices), skip_self(distances), indices[:, 0], is_anchor)


def compute_radii(matches: AnchorMatches) -> Array:
    """Returns each example's `[num_examples]` kernel bandwidth, as a squared distance."""
    return matches.distances[:, min(NUM_NEIGHBORS, matches.distances.shape[1]) - 1] + 1e-6


def compute_edge_weights(matches: AnchorMatches, anchor_radii: AnyArray) -> Array:
    """Weights each candidate by a Gaussian kernel at the example's radius and at the anchor's.

    Args:
        matches: From `search_anchors`.
        anchor_radii: `[num_anchors]`, from `compute_radii` on the anchors themselves.

    Returns:
        `[num_examples, num_candidates]` weights; each row sums to 1.
    """

    def apply_kernel(radii: AnyArray) -> Array:
        weights = jnp.exp(-_KERNEL_DECAY * matches.distances / radii)
        return jnp.maximum(weights - jnp.exp(-_KERNEL_DECAY * _MAX_RELATIVE_DISTANCE), 0)

    weights = apply_kernel(compute_radii(matches)[:, None])
    weights += apply_kernel(anchor_radii[matches.indices])
    return weights / weights.sum(1, keepdims=True)


def average_neighbors(values: AnyArray, indices: Array, weights: Array) -> Array:
    """Multiplies the anchors' values by the graph.

    Args:
        values: `[num_anchors, num_classes]`.
        indices: `[num_examples, num_candidates]` anchor indices.
        weights: `[num_examples, num_candidates]` edge weights.

    Returns:
        `[num_examples, num_classes]` weighted means.
    """
    # One gather for each column fuses into one loop; a single gather would hold all of them.
    total = weights[:, :1] * values[indices[:, 0]]
    for column in range(1, indices.shape[1]):
        total += weights[:, column, None] * values[indices[:, column]]
    return total
