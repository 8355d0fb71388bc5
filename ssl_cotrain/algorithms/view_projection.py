"""Maps one view's raw features to the unit vectors that co-training works on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.algorithms.descriptors import Centering, center_and_normalize, l2_normalize
from ssl_cotrain.array_types import AnyArray

# Each component is divided by sqrt(its variance + this multiple of the mean variance). That damps
# the few dominant directions, which are often nuisance, and leaves the noisy tail as it is.
_WHITENING_SHRINKAGE = 4.0
_NUM_REFERENCE_COMPONENTS = 128  # That mean is over this many leading components.


class ViewProjection(NamedTuple):
    """The fitted map.

    Attributes:
        centering: Makes centered unit vectors of the raw features.
        components: `[dim + 1, num_components]` partly whitened principal axes of those.
        scale: The square root of the view's weight in the joint features.
    """

    centering: Centering
    components: AnyArray
    scale: AnyArray


def fit_components(unit_vectors: np.ndarray, max_components: int) -> np.ndarray:
    """Returns the partly whitened `[dim, num_components]` principal axes of `[num_vectors, dim]`."""
    variances, axes = np.linalg.eigh(unit_vectors.T @ unit_vectors / len(unit_vectors))
    count = min(max_components, *unit_vectors.shape)
    variances, axes = variances[::-1][:count].clip(1e-12), axes[:, ::-1][:, :count]
    shrinkage = _WHITENING_SHRINKAGE * variances[:_NUM_REFERENCE_COMPONENTS].mean()
    return np.ascontiguousarray(axes / np.sqrt(variances + shrinkage), np.float32)


def project_views(
    projections: tuple[ViewProjection, ...],
    view_columns: tuple[tuple[int, int], ...],
    vectors: Array,
) -> tuple[Array, Array]:
    """Applies each view's projection to its columns, and concatenates the weighted results.

    Args:
        projections: One for each view.
        view_columns: Each view's `(start, stop)` in `vectors`.
        vectors: `[num_examples, dim]` raw features.

    Returns:
        `[num_examples, dim + num_views]` unit vectors with every dimension, for the linear probe,
        and `[num_examples, total_components]` unit vectors, for the Gaussians and the graph.
    """
    normalized, reduced = [], []
    for projection, (start, stop) in zip(projections, view_columns, strict=True):
        unit_vectors = center_and_normalize(projection.centering, vectors[:, start:stop])
        components = jnp.matmul(
            unit_vectors, projection.components, precision=jax.lax.Precision.HIGHEST
        )
        normalized.append(projection.scale * unit_vectors)
        reduced.append(projection.scale * l2_normalize(components))
    return jnp.concatenate(normalized, axis=1), jnp.concatenate(reduced, axis=1)
