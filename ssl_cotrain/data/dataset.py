"""Images in memory or mapped from the cache, with their ids, labels and roles."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.data.image_decoding import Shape
from ssl_cotrain.data.image_io import ImageList, derive_key, load_or_compute_rows
from ssl_cotrain.data.listing import Listing, is_labeled
from ssl_cotrain.data.pixel_range import PixelRange
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.storage import limits
from ssl_cotrain.storage.hashing import compute_digest

log = logging.getLogger(__name__)

UNKNOWN_LABEL = -1  # No true label is known.
NO_CLASS = -2  # The true class is not one of the data set's classes.
_DIGEST_TYPE = np.dtype("<u8")
_MAX_LOGGED_IDS = 20


class ImageSet(NamedTuple):
    """Decoded images.

    Attributes:
        values: `[num_images, *shape]` uint8 images or float32 vectors.
        ids: `[num_images]` relative paths or row numbers.
        class_names: `[num_images]` objects, with None where there is no label.
        digests: `[num_images]` hashes of the values.
    """

    values: np.ndarray
    ids: np.ndarray
    class_names: np.ndarray
    digests: np.ndarray

    def take(self, indices: np.ndarray) -> "ImageSet":
        """Returns a copy of the rows that indices or a mask select, as `np.take` does."""
        return ImageSet(*(column[indices] for column in self))


def concatenate_image_sets(parts: Iterable[ImageSet | None]) -> ImageSet | None:
    """Returns the rows of all `parts`, or None if there are none."""
    non_empty = [part for part in parts if part is not None and len(part.ids)]
    if len(non_empty) < 2:
        return non_empty[0] if non_empty else None
    return ImageSet(*map(np.concatenate, zip(*non_empty, strict=True)))


def _report_unreadable(
    listing: Listing, is_readable: np.ndarray, shape: Shape, pixel_range: PixelRange | None
) -> None:
    content = listing.content
    assert isinstance(content, ImageList)
    if len(labeled := np.flatnonzero(~is_readable & is_labeled(listing.class_names))):
        raise UserError(
            f"Cannot read the labelled image {format_truncated_list(listing.ids[labeled])}. "
            + content.describe_error(labeled[0], shape, pixel_range)
        )
    log.warning(
        "Skipped %d unreadable images: %s. %s",
        np.sum(~is_readable),
        format_truncated_list(listing.ids[~is_readable], _MAX_LOGGED_IDS),
        content.describe_error(int(np.argmin(is_readable)), shape, pixel_range),
    )


def read_images(
    listing: Listing, shape: Shape, pixel_range: PixelRange | None = None
) -> tuple[ImageSet, np.ndarray]:
    """Decodes a listing. An unreadable image is an error if it has a label, and else a warning.

    Args:
        listing: The images.
        shape: The shape of one image or vector in the result.
        pixel_range: Scales pixels that are not uint8.

    Returns:
        The images, and `[num_images]` booleans that say which could be read.
    """
    values, is_readable = listing.content.read_values(shape, pixel_range)
    if not is_readable.all():
        _report_unreadable(listing, is_readable, shape, pixel_range)

    def make_digests() -> Iterator[np.ndarray]:
        hashes = (hashlib.sha256(row.tobytes()).digest()[: _DIGEST_TYPE.itemsize] for row in values)
        yield np.frombuffer(b"".join(hashes), _DIGEST_TYPE)

    key = derive_key(listing.content.key, shape, pixel_range)
    digests = load_or_compute_rows("digests", key, len(values), make_digests)
    return ImageSet(values, listing.ids, listing.class_names, digests), is_readable


def _make_empty_indices() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a run is given. All indices are sorted, and refer to rows of `train`.

    Attributes:
        train: Every training image. The labels of those in the pool are hidden from training.
        labeled_indices: The images whose labels training sees.
        pool_indices: The images to label.
        validation: Images for choosing settings.
        test: Images for the final score.
        skipped_ids: The ids of pool images that could not be read.
        declared_classes: Names that are classes even if no image has that label.
        class_descriptions: The descriptions that `--classes` gives, by class name.
        no_class_indices: Images marked `(none)`, which are neither labelled nor in the pool.
        unsuggested_indices: Images marked `(skip)`, which must not be suggested.
        confirmed_indices: Images that a table labelled after they already had a label.
        pixel_range: What became 0 and 255 in the images that were not uint8.
        uncorrupted_labels: For scoring only, by index, the labels that `data.label_noise` replaced.
    """

    train: ImageSet
    labeled_indices: np.ndarray
    pool_indices: np.ndarray
    validation: ImageSet | None = None
    test: ImageSet | None = None
    skipped_ids: tuple[str | int, ...] = ()
    declared_classes: tuple[ClassName, ...] = ()
    class_descriptions: dict[str, str] = dataclasses.field(default_factory=dict)
    no_class_indices: np.ndarray = dataclasses.field(default_factory=_make_empty_indices)
    unsuggested_indices: np.ndarray = dataclasses.field(default_factory=_make_empty_indices)
    confirmed_indices: np.ndarray = dataclasses.field(default_factory=_make_empty_indices)
    pixel_range: PixelRange | None = None
    uncorrupted_labels: dict[int, ClassName] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def classes(self) -> list[ClassName]:
        """The labelled and the declared classes, sorted. A table's "3" is an array's 3."""
        names = [*self.train.class_names[self.labeled_indices], *self.declared_classes]
        texts = set(map(str, names))
        if not all(text.isascii() and text.isdigit() and str(int(text)) == text for text in texts):
            return [*sorted(texts)]
        has_integers = any(isinstance(name, int) for name in names)
        return [number if has_integers else str(number) for number in sorted(map(int, texts))]

    def encode_labels(self, names: np.ndarray) -> np.ndarray:
        """Returns the index in `classes` of each name, or `UNKNOWN_LABEL` or `NO_CLASS`."""
        indices = {str(name): index for index, name in enumerate(self.classes)}
        labels = (UNKNOWN_LABEL if n is None else indices.get(str(n), NO_CLASS) for n in names)
        return np.fromiter(labels, np.int32, len(names))

    @property
    def train_indices(self) -> np.ndarray:
        """The labelled images and the pool."""
        return np.union1d(self.labeled_indices, self.pool_indices)

    @property
    def test_duplicates(self) -> int | None:
        """How many test images are also in the training set."""
        if self.test is None:
            return None
        return int(np.isin(self.test.digests, self.train.digests[self.train_indices]).sum())

    def validate_classes(self) -> None:
        """Raises a `UserError` if there is exactly one class, or too many."""
        limits.check_limit("The number of classes", len(self.classes), limits.CLASSES)
        if len(self.classes) == 1:
            raise UserError(
                f"All labels are of one class, {self.classes[0]!r}. At least two are needed: "
                "label another, or list all classes with --classes."
            )

    def compute_digest(self) -> str:
        """Returns a hash of the images, the ids, the labels and the roles."""

        def hash_images(images: ImageSet | None) -> str | None:
            if images is None:
                return None
            return compute_digest(images.digests, images.ids.tolist(), images.class_names.tolist())

        # Stored runs are matched by this hash, so what format version 1 lacks counts only if set.
        labeled_classes = set(map(str, self.train.class_names[self.labeled_indices]))
        additions = (
            sorted(set(map(str, self.declared_classes)) - labeled_classes),
            sorted(self.class_descriptions.items()),
            self.unsuggested_indices.tolist(),
        )
        return compute_digest(
            *map(hash_images, (self.train, self.validation, self.test)),
            self.labeled_indices.astype(np.int64),
            self.pool_indices.astype(np.int64),
            *(additions if any(additions) else ()),
        )
