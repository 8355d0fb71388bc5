"""Label-free descriptors, which a model that has learned a wrong label cannot have distorted."""

from collections.abc import Sequence

import numpy as np

from ssl_cotrain.algorithms.descriptors import compute_descriptors, l2_normalize

ViewColumns = Sequence[tuple[int, int]]

_SECONDARY_VIEW_WEIGHT = 0.45  # In the cosine, of each view but the first, relative to the first.


def compute_view_descriptors(values: np.ndarray, view_columns: ViewColumns = ()) -> np.ndarray:
    """Normalizes each backbone's features separately, as their scales differ, and joins them.

    Args:
        values: `[num_examples, height, width, channels]` uint8, or `[num_examples, dim]`.
        view_columns: Each frozen backbone's `(start, stop)` in the vectors, if there are any.

    Returns:
        `[num_examples, descriptor_dim]` unit vectors, centered on their own mean.
    """
    views = [values[:, start:stop] for start, stop in view_columns] or [values]
    first, *others = (compute_descriptors(view).astype(np.float32) for view in views)
    weighted = [first, *(_SECONDARY_VIEW_WEIGHT**0.5 * view for view in others)]
    return l2_normalize(np.concatenate(weighted, axis=1))
