"""Image descriptors that need no labels and no training, and a flip-invariance test on them."""

from typing import NamedTuple, TypeVar

import numpy as np

from ssl_cotrain.array_types import AnyArray

_NUM_ORIENTATIONS = 12
_CELLS_PER_SIDE = 7
_WINDOW_STDDEV = 0.6  # In cell widths.
_CHUNK_PIXELS = 2**16
MIN_DIM_FOR_COSINE = 16
_MIN_LABELS_FOR_FLIP_TEST = 5
# A class is asymmetric if its mean cosine exceeds the tolerance by this many standard errors.
_FLIP_COSINE_TOLERANCE = 0.04
_FLIP_Z_SCORE = 2.5
_MAX_FLIP_COSINE_STDDEV = 0.2

ArrayT = TypeVar("ArrayT", bound=AnyArray)


class Centering(NamedTuple):
    """Maps vectors to centered unit vectors.

    Attributes:
        mean: `[dim]`.
        constant: A scalar, appended as one more coordinate. In few dimensions a vector's norm is
            informative, and this encodes it as an angle. In many dimensions it is close to 0.
    """

    mean: AnyArray
    constant: AnyArray


def l2_normalize(vectors: ArrayT) -> ArrayT:
    """Scales each row of `[num_vectors, dim]` to unit length. A zero row stays zero."""
    norms = vectors.__array_namespace__().linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / (norms + 1e-12)


def fit_centering(vectors: np.ndarray) -> Centering:
    """Returns the centering of `[num_vectors, dim]`."""
    mean = vectors.mean(0, dtype=np.float64).astype(np.float32)
    mean_norm = np.linalg.norm(vectors - mean, axis=1).mean() or 1.0
    # A constant above 0 also gives the mean itself a direction.
    multiple = 2 if vectors.shape[1] < MIN_DIM_FOR_COSINE else 1e-3
    return Centering(mean, np.asarray(multiple * mean_norm, np.float32))


def center_and_normalize(centering: Centering, vectors: ArrayT) -> ArrayT:
    """Maps `[num_vectors, dim]` on the host or on a device to `[num_vectors, dim + 1]`."""
    xp = vectors.__array_namespace__()
    constants = xp.broadcast_to(centering.constant, (len(vectors), 1))
    return l2_normalize(xp.concatenate([vectors - centering.mean, constants], axis=1))


def _make_cell_windows(length: int, num_cells: int) -> np.ndarray:
    """Returns `[num_cells, length]` evenly spaced Gaussian windows."""
    centers = (np.arange(num_cells) + 0.5) * length / num_cells - 0.5
    offsets = (np.arange(length) - centers[:, None]) / (_WINDOW_STDDEV * length / num_cells)
    return np.exp(-0.5 * offsets**2).astype(np.float32)


def _compute_gradients(images: np.ndarray) -> np.ndarray:
    """Maps `[height, num_images, width, channels]` uint8 to `[2, height, num_images, width]`.

    The two are the horizontal and the vertical central differences, with the edges repeated.
    """
    height, _, width, channels = images.shape
    gray = sum(images[..., channel].astype(np.float32) for channel in range(channels))
    padded = np.asarray(gray / np.float32(255 * channels))
    padded = padded[np.arange(-1, height + 1).clip(0, height - 1)]
    padded = padded.take(np.arange(-1, width + 1).clip(0, width - 1), axis=2)
    return np.stack(
        [padded[1:-1, :, 2:] - padded[1:-1, :, :-2], padded[2:, :, 1:-1] - padded[:-2, :, 1:-1]]
    )


def compute_gradient_histograms(images: np.ndarray) -> np.ndarray:
    """Computes histograms of oriented gradients, after Dalal and Triggs (2005).

    Args:
        images: `[num_images, height, width, channels]` uint8.

    Returns:
        `[num_images, num_cells * num_orientations]` square roots of the gradient magnitudes.
    """
    height, width = images.shape[1:3]
    num_rows = min(max(round(_CELLS_PER_SIDE * (height / width) ** 0.5), 1), height)
    num_columns = min(max(_CELLS_PER_SIDE**2 // num_rows, 1), width)
    row_windows = _make_cell_windows(height, num_rows)
    column_windows = _make_cell_windows(width, num_columns)
    angles = np.arange(_NUM_ORIENTATIONS) * 2 * np.pi / _NUM_ORIENTATIONS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)

    def compute_chunk(chunk: np.ndarray) -> np.ndarray:
        # With the rows first, pooling along either side is a few large matrix products.
        gradients = _compute_gradients(chunk.swapaxes(0, 1)).reshape(2, -1)
        # A pixel votes magnitude × max(cosine, 0)⁶ for each direction.
        gradients *= (np.sqrt(np.square(gradients).sum(0)) + 1e-6) ** (-5 / 6)
        votes = directions @ gradients
        votes += np.abs(votes)  # Twice max(votes, 0), and faster.
        np.square(votes, out=votes)
        votes *= np.square(votes)
        pooled = (row_windows / 2**6) @ votes.reshape(_NUM_ORIENTATIONS, height, -1)
        pooled = pooled.reshape(-1, width) @ column_windows.T
        histograms = pooled.reshape(_NUM_ORIENTATIONS, num_rows, len(chunk), num_columns)
        return np.sqrt(histograms.transpose(2, 1, 3, 0).reshape(len(chunk), -1))

    chunk_size = max(_CHUNK_PIXELS // (height * width), 1)
    starts = range(0, len(images), chunk_size)
    return np.concatenate([compute_chunk(images[start : start + chunk_size]) for start in starts])


def compute_descriptors(values: np.ndarray) -> np.ndarray:
    """Maps images or vectors to unit vectors that are centered on their own mean.

    Args:
        values: `[num_examples, height, width, channels]` uint8, or `[num_examples, dim]`.

    Returns:
        `[num_examples, descriptor_dim]` unit vectors.
    """
    vectors = compute_gradient_histograms(values) if values.ndim == 4 else values
    vectors = vectors - vectors.mean(0)
    if vectors.shape[1] < MIN_DIM_FOR_COSINE:
        # In few dimensions the norm is informative. A constant coordinate encodes it as an angle.
        constant = 2 * np.linalg.norm(vectors, axis=1).mean()
        vectors = np.pad(vectors, [(0, 0), (0, 1)], constant_values=constant)
    return l2_normalize(vectors)


def is_flip_invariant(images: np.ndarray, labels: np.ndarray) -> bool:
    """Tests whether every class's distribution is invariant to horizontal flips.

    The change that a flip makes to a descriptor has the same direction for all 7s, and a random
    direction for cats. The test passes if those changes are uncorrelated within each class, and
    each class has enough labels to detect a correlation.

    Args:
        images: `[num_images, height, width, channels]` uint8.
        labels: `[num_images]` class indices.

    Returns:
        Whether flips are a label-preserving augmentation.
    """
    changes = l2_normalize(
        compute_gradient_histograms(images) - compute_gradient_histograms(images[:, :, ::-1])
    )
    for label in np.unique(labels):
        class_changes = changes[labels == label]
        if len(class_changes) < _MIN_LABELS_FOR_FLIP_TEST:
            return False
        cosines = (class_changes @ class_changes.T)[np.triu_indices(len(class_changes), 1)]
        stddev = min(cosines.std(), _MAX_FLIP_COSINE_STDDEV)
        if cosines.mean() > _FLIP_COSINE_TOLERANCE + _FLIP_Z_SCORE * stddev / np.sqrt(len(cosines)):
            return False
    return True
