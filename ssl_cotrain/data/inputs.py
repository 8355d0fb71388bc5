"""Lists the images that a caller passes: paths, arrays or PIL images, one or many."""

import itertools
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.data import sources
from ssl_cotrain.data.image_decoding import ImageSource, Shape
from ssl_cotrain.data.image_directory import (
    BROKEN_LINKS,
    UNSUPPORTED_IMAGES,
    format_ignored,
    is_image_file,
    scan_directory,
)
from ssl_cotrain.data.image_io import ImageArray
from ssl_cotrain.data.layout import TEST, TRAIN, VALIDATION
from ssl_cotrain.data.listing import Listing, list_images, list_rows
from ssl_cotrain.errors import UserError

log = logging.getLogger(__name__)

ImageLike = PathLike | Image.Image | ArrayLike
ImagesLike = ImageLike | Iterable[ImageLike]

_ARRAY_NAME = "The array of images"
_RGBA_CHANNELS = 4


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _to_image_source(item: ImageLike) -> ImageSource:
    if isinstance(item, str | os.PathLike):
        return Path(item).expanduser()
    return item if isinstance(item, Image.Image) else np.asarray(item)


def list_separate_images(images: ImagesLike) -> list[ImageSource] | None:
    """Returns the items of a collection of paths, PIL images or unequal arrays; else None."""
    if isinstance(images, list | tuple):
        items = list(images)
    elif getattr(images, "ndim", None) == 1 and np.asarray(images).dtype.kind in "OU":
        items = list(images)  # type: ignore[arg-type]
    else:
        return None
    are_images = any(_is_path(item) or isinstance(item, Image.Image) for item in items)
    shapes = {item.shape for item in items if isinstance(item, np.ndarray) and item.ndim > 1}
    return list(map(_to_image_source, items)) if are_images or len(shapes) > 1 else None


def _is_single_row(array: np.ndarray, shape: Shape) -> bool:
    """Returns whether `array` is one input for a model of `shape`, and not a batch."""
    if len(shape) == 1:
        return array.ndim == 1
    height, width, channels = shape
    if array.ndim == 2:  # Flattened images are no image, and are rejected as vectors.
        return array.shape == (height, width) or array.shape[1] not in (
            height * width,
            math.prod(shape),
        )
    if array.ndim != 3 or (array.shape[1:] == (height, width) and array.shape != shape):
        is_planar = array.ndim == 3 and array.shape[0] == channels
        return is_planar and channels > _RGBA_CHANNELS
    return array.shape[2] <= _RGBA_CHANNELS or array.shape[2] == channels


def _list_array(array: np.ndarray, shape: Shape, name: str = _ARRAY_NAME, key: str = "") -> Listing:
    content = ImageArray(array[None] if _is_single_row(array, shape) else array, name, key)
    is_rgba = content.images.dtype == np.uint8 and content.get_shape()[2:] == (_RGBA_CHANNELS,)
    if is_rgba and shape[-1] < _RGBA_CHANNELS:
        return list_images(list(map(Image.fromarray, content.images)), range(len(content.images)))
    return list_rows(content)


def _list_collection(source: str, shape: Shape) -> Listing:
    """Lists all images of a directory, or the test split, else the training split, of arrays."""
    if directory := sources.get_source_directory(source):
        scan = scan_directory(directory)
        lost_images = {key: scan.ignored.get(key, []) for key in (UNSUPPORTED_IMAGES, BROKEN_LINKS)}
        for message in format_ignored(lost_images):
            log.warning("%s", message)
        return list_images([directory / name for name in scan.images], scan.images)
    splits = sources.list_array_source(source).splits
    split = next(split for split in (TEST, TRAIN, VALIDATION) if split in splits)
    if len(splits) > 1:
        log.info("Only the %s split of %s is used.", split, source)
    content = splits[split].content
    if isinstance(content, ImageArray) and (content.values.ndim > 2 or source.endswith(".npy")):
        return _list_array(content.values, shape, content.name, content.key)
    return list_rows(content)


def _is_collection(item: ImageLike) -> bool:
    if not isinstance(item, str | os.PathLike):
        return False
    path = os.path.expanduser(item)
    return not (os.path.isfile(path) and is_image_file(path))


def list_inputs(images: ImagesLike, shape: Shape) -> list[Listing]:
    """Lists what a model is asked to label.

    Args:
        images: One or many image files, directories, array files, arrays or PIL images.
        shape: The model's input shape, which tells one image from a batch.

    Returns:
        Unlabelled listings in input order. An id is a path, or else a position.
    """
    if _is_path(images) or isinstance(images, Image.Image):
        images = [images]  # type: ignore[list-item]
    elif isinstance(images, Iterable) and not hasattr(images, "shape"):
        images = list(images)
    if list_separate_images(images) is None:
        try:
            array = np.asarray(images)
        except ValueError as error:
            raise UserError(f"{_ARRAY_NAME} has rows of different lengths.") from error
        is_list_of_images = (
            isinstance(images, list) and array.ndim == 3 and isinstance(images[0], np.ndarray)
        )
        return [
            list_rows(ImageArray(array, _ARRAY_NAME))
            if is_list_of_images
            else _list_array(array, shape)
        ]

    items: list[ImageLike] = list(images)  # type: ignore[arg-type]
    ids = [
        os.fspath(item) if isinstance(item, str | os.PathLike) else i
        for i, item in enumerate(items)
    ]
    listings = []
    for is_collection, group in itertools.groupby(
        range(len(items)), lambda i: _is_collection(items[i])
    ):
        indices = list(group)
        if not is_collection:
            listings.append(
                list_images(
                    [_to_image_source(items[i]) for i in indices], [ids[i] for i in indices]
                )
            )
            continue
        for source in (str(ids[index]) for index in indices):
            listing = _list_collection(source, shape)
            if len(items) > 1:  # Ids from several sources could clash.
                prefixed_ids = [f"{source.rstrip('/')}/{image_id}" for image_id in listing.ids]
                listing = listing._replace(ids=np.array(prefixed_ids, object))
            listings.append(listing)
    return listings
