"""A stored run's training images and labels, by id. Nothing is decoded until it is asked for."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_cotrain.array_types import ClassName, PathLike
from ssl_cotrain.data import sources
from ssl_cotrain.data.class_names import NONE_ANSWER, SKIP_ANSWER
from ssl_cotrain.data.dataset import ImageSet, concatenate_image_sets, read_images
from ssl_cotrain.data.image_decoding import DECODE_ERRORS, decode_thumbnail
from ssl_cotrain.data.label_store import StoredImage
from ssl_cotrain.data.layout import TRAIN
from ssl_cotrain.data.listing import Listing, list_images
from ssl_cotrain.data.stored_data import StoredData, get_image_path, read_stored_data
from ssl_cotrain.errors import UserError, format_truncated_list


class RunImages:
    """The training images of a run. Every id is a string.

    Attributes:
        classes: The run's classes.
        class_descriptions: The descriptions that `--classes` gave, by class name.
        ids: All training images, in the run's order.
        labels: The labels that the run trained with, by id.
        no_class_ids: The images marked `(none)`.
        unsuggested_ids: The images marked `(skip)`.
    """

    def __init__(self, stored: StoredData) -> None:
        self._stages, self._store = stored
        images = self._store.images
        self._images = {image.image_id: image for image in images}
        self._listings: dict[int, Listing] = {}
        skipped_digests = {r.digest for r in self._store.records if r.label == SKIP_ANSWER}
        self.classes = list(self._store.classes)
        self.class_descriptions = {
            name: text for name, text in self._store.declared_classes.items() if text
        }
        self.ids = list(self._images)
        self.labels: dict[str, ClassName] = {
            image.image_id: image.label
            for image in images
            if image.label is not None and image.label != NONE_ANSWER
        }
        self.no_class_ids = {image.image_id for image in images if image.label == NONE_ANSWER}
        self.unsuggested_ids = {i.image_id for i in images if i.digest in skipped_digests}

    @functools.cached_property
    def _is_directory(self) -> list[bool]:
        for stage in self._stages:
            if sources.is_source_missing(stage.source):
                raise UserError(f"The run's data has moved: {stage.source} no longer exists.")
        return [sources.get_source_directory(stage.source) is not None for stage in self._stages]

    def _get_image(self, image_id: str) -> StoredImage:
        if image_id not in self._images:
            raise UserError(f"The run has no image with the id {image_id!r}.")
        return self._images[image_id]

    def _get_row(self, image: StoredImage) -> tuple[Listing, int]:
        """Returns the listing and the row number of an image that comes from an array."""
        stage = self._stages[image.stage_index]
        if image.stage_index not in self._listings:
            self._listings[image.stage_index] = sources.list_array_source(stage.source).splits[
                TRAIN
            ]
        listing, row = (
            self._listings[image.stage_index],
            int(image.image_id.removeprefix(stage.prefix)),
        )
        if row >= len(listing.ids):
            raise UserError(f"{stage.source} has changed since the run: it has no row {row}.")
        return listing, row

    def get_path(self, image_id: str) -> Path | None:
        """Returns an image's original file, or None if it is a row of an array."""
        image = self._get_image(image_id)
        if not self._is_directory[image.stage_index]:
            return None
        return get_image_path(self._stages[image.stage_index], image_id)

    def read_image(self, image_id: str, max_side: int) -> Image.Image | None:
        """Returns the original as RGB, reduced to at most `max_side`; None if it is a vector."""
        if len(self._store.shape) == 1:
            return None
        if (source := self.get_path(image_id)) is None:
            listing, row = self._get_row(self._get_image(image_id))
        try:
            return decode_thumbnail(
                source or listing.content.images[row], max_side, self._store.pixel_range
            )
        except DECODE_ERRORS as error:
            raise UserError(f"Cannot read {source or image_id}: {error}") from error

    def _read_stage_images(self, images: list[StoredImage]) -> ImageSet:
        ids, store = [image.image_id for image in images], self._store
        if self._is_directory[images[0].stage_index]:
            paths = [get_image_path(self._stages[images[0].stage_index], i) for i in ids]
            return read_images(list_images(paths, ids), store.shape, store.pixel_range)[0]
        listing, _ = self._get_row(images[0])
        rows = np.array([self._get_row(image)[1] for image in images])
        return read_images(listing, store.shape, store.pixel_range)[0].take(rows)

    def read_image_set(self, ids: Sequence[str]) -> ImageSet:
        """Returns images as the model sees them, or raises a `UserError` if one has changed."""
        images = [self._get_image(image_id) for image_id in ids]
        stage_indices = np.array([image.stage_index for image in images], int)
        image_set = concatenate_image_sets(
            self._read_stage_images([image for image in images if image.stage_index == stage_index])
            for stage_index in np.unique(stage_indices)
        )
        if image_set is None:
            values = np.zeros((0, *self._store.shape), np.uint8)
            return ImageSet(
                values, np.zeros(0, object), np.zeros(0, object), np.zeros(0, np.uint64)
            )
        if (np.diff(stage_indices) < 0).any():
            image_set = image_set.take(np.argsort(np.argsort(stage_indices, kind="stable")))
        digests = zip(images, image_set.digests.tolist(), strict=True)
        if changed_ids := [image.image_id for image, digest in digests if image.digest != digest]:
            raise UserError(
                f"These images have changed or moved since the run: {format_truncated_list(changed_ids)}."
            )
        return image_set._replace(
            ids=np.array(ids, object), class_names=np.array([*map(self.labels.get, ids)], object)
        )


def open_run_images(workdir: PathLike) -> RunImages:
    """Opens the images of any run, whether or not it has labels or a model."""
    return RunImages(read_stored_data(Path(workdir)))
