"""Images that are listed and not yet decoded, with their ids and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ssl_cotrain.data.image_decoding import ImageSource
from ssl_cotrain.data.image_directory import IgnoredEntries
from ssl_cotrain.data.image_io import ImageArray, ImageList
from ssl_cotrain.errors import UserError

UNLABELED = -1  # In an array of labels.


class Listing(NamedTuple):
    """The images, and `[num_images]` ids and labels. A label is as it was written, or None."""

    content: ImageList | ImageArray
    ids: np.ndarray
    class_names: np.ndarray


SplitListings = dict[str, Listing]  # By `train`, `validation` and `test`.


class SourceListing(NamedTuple):
    """All that a source holds: its splits, and what is in none of them."""

    splits: SplitListings
    ignored: IgnoredEntries


def is_labeled(class_names: np.ndarray) -> np.ndarray:
    """Returns which entries of an object array are not None."""
    return np.not_equal(class_names, np.array(None))


def _decode_one_hot(labels: np.ndarray, name: str) -> np.ndarray:
    is_active = labels == 1
    if not np.isin(labels, (0, 1)).all() or is_active.sum(axis=1).max() > 1:
        raise UserError(
            f"{name} has shape {labels.shape} and is not one-hot. Each image must have one label."
        )
    return np.where(is_active.any(axis=1), is_active.argmax(axis=1), UNLABELED)


def parse_label_array(labels: ArrayLike, row_count: int, name: str) -> np.ndarray:
    """Validates an array of labels.

    Args:
        labels: `[row_count]` integers or strings, or `[row_count, num_classes]` one-hot rows.
        row_count: The number of images.
        name: What to call the array in a message.

    Returns:
        `[row_count]` objects: integers or strings, with None for -1 and NaN.
    """
    labels = np.asarray(labels)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim == 2 and len(labels) == row_count and labels.dtype.kind in "buif":
        labels = _decode_one_hot(labels, name)
    if labels.shape != (row_count,):
        raise UserError(
            f"{name} must hold one label for each of {row_count} rows; its shape is {labels.shape}."
        )
    if labels.dtype.kind in "USO":
        text = (
            np.char.decode(labels, "utf-8", "replace")
            if labels.dtype.kind == "S"
            else labels.astype(str)
        )
        return np.where(np.isin(text, ["", str(UNLABELED)]), np.array(None), text)
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), UNLABELED, labels)
    if labels.dtype.kind not in "buif" or not (
        np.isfinite(labels).all() and (labels % 1 == 0).all()
    ):
        raise UserError(f"{name} must hold integers or names, with -1 for unlabelled.")
    if labels.dtype.kind == "u":
        max_value = np.iinfo(labels.dtype).max
        if labels.max() == max_value and max_value - 1 not in labels:
            raise UserError(
                f"{name} is {labels.dtype} and holds {max_value}, which is what -1 becomes in an "
                "unsigned array. Save the labels as signed integers."
            )
    numbers = labels.astype(np.int64)
    if numbers.min() < UNLABELED:
        raise UserError(f"{name} holds {numbers.min()}. Only -1, for unlabelled, may be negative.")
    return np.where(numbers == UNLABELED, np.array(None), numbers.astype(object))


def list_rows(
    content: ImageArray | ImageList, labels: ArrayLike | None = None, name: str = "y"
) -> Listing:
    """Lists images whose ids are their positions.

    Args:
        content: The images.
        labels: As for `parse_label_array`; by default there are none.
        name: What to call the labels in a message.

    Returns:
        The listing.
    """
    count = len(content.images)
    class_names = np.full(count, None) if labels is None else parse_label_array(labels, count, name)
    return Listing(content, np.arange(count), class_names)


def list_images(
    images: Sequence[ImageSource], ids: Sequence[object], labels: Sequence[str | None] | None = None
) -> Listing:
    """Lists separate images.

    Args:
        images: Files, PIL images or arrays.
        ids: One for each image.
        labels: One for each image; by default there are none.

    Returns:
        The listing.
    """
    class_names = np.array(labels or [None] * len(images), object)
    return Listing(ImageList(images), np.array(ids, object), class_names)
