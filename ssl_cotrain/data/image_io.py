"""Collections of images that are not decoded yet, and their conversion to one shape."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from ssl_cotrain.data.image_decoding import (
    DECODE_ERRORS,
    VIEWABLE_CHANNEL_COUNTS,
    ImageHeader,
    ImageSource,
    Shape,
    can_convert_channels,
    decode_image,
    open_raw_pixels,
    read_header,
)
from ssl_cotrain.data.pixel_range import PixelRange, convert_to_uint8, summarize_pixels
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import cache
from ssl_cotrain.storage.hashing import compute_digest

DECODER_VERSION = 2  # Part of the cache keys: raise it when decoding gives other pixels.

_CHUNK_BYTES = 2**24
_MIN_TASK_BYTES = 2**14  # Bounds the number of pending tasks for tiny images.
_MAX_SUMMARIZED_FILES, _MAX_SUMMARIZED_ROWS = 256, 2048
_MAX_COLOR_CHANNELS, _MAX_SPECTRAL_BANDS = 4, 16
_UNREADABLE_HEADER = ImageHeader(0, 0, 0, False)

_Output = TypeVar("_Output")


class DecodedImages(NamedTuple):
    """`[num_images, *shape]` uint8 images or float32 vectors, and which of them could be read."""

    values: np.ndarray
    is_readable: np.ndarray


def iterate_slices(row_count: int, row_bytes: int) -> Iterator[slice]:
    """Yields slices of bounded size that cover `row_count` rows."""
    step = max(_CHUNK_BYTES // max(row_bytes, 1), 1)
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def compute_files_key(paths: Sequence[Path]) -> str:
    """Returns a hash that changes whenever one of the files does."""

    def get_file_state(path: Path) -> tuple[object, ...]:
        with contextlib.suppress(OSError):
            status = path.stat()
            return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return (str(path),)

    return compute_digest([get_file_state(path) for path in paths])


def load_or_compute_rows(
    kind: str, key: str, row_count: int, make_chunks: Callable[[], Iterator[np.ndarray]]
) -> np.ndarray:
    """Returns the concatenated chunks: from the cache, or in memory if `key` is empty."""
    if not key:
        return np.concatenate(list(make_chunks()))
    return cache.load_or_create_array(f"{kind}-{key}", row_count, make_chunks)


def derive_key(key: str, *parts: object) -> str:
    """Returns the cache key of something that is computed from `key`; empty if that is empty."""
    return key and compute_digest(key, DECODER_VERSION, *parts)


def _sample_evenly(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).astype(int)


def _map_in_threads(
    function: Callable[[ImageSource], _Output],
    images: Sequence[ImageSource],
    row_bytes: int,
    description: str,
) -> Iterator[list[_Output]]:
    def call_function(index: int) -> _Output:
        try:
            return function(images[index])
        except MemoryError as error:
            raise UserError(
                f"There is not enough memory to decode {images[index]}. Resize it."
            ) from error

    bar = tqdm(
        desc=description, total=len(images), unit="image", delay=2, leave=False, disable=None
    )
    # Threads, because forking after JAX has started can deadlock.
    with ThreadPoolExecutor(os.cpu_count()) as threads, bar:
        for chunk in iterate_slices(len(images), max(row_bytes, _MIN_TASK_BYTES)):
            yield list(threads.map(call_function, range(chunk.start, chunk.stop)))
            bar.update(chunk.stop - chunk.start)


def _try_read_header(image: ImageSource) -> ImageHeader:
    with contextlib.suppress(*DECODE_ERRORS):
        return read_header(image)
    return _UNREADABLE_HEADER


def _try_summarize_pixels(image: ImageSource) -> np.ndarray:
    with contextlib.suppress(*DECODE_ERRORS), open_raw_pixels(image) as pixels:
        return summarize_pixels(pixels)
    return summarize_pixels(np.zeros((0, 0)))


@dataclasses.dataclass(frozen=True)
class ImageList:
    """Image files, PIL images or arrays of any sizes. `content_key` identifies what are not files."""

    images: Sequence[ImageSource]
    content_key: str = ""

    @functools.cached_property
    def key(self) -> str:
        """Names what the cache holds of these images; empty if they are not cached."""
        if self.content_key:
            return self.content_key
        paths = [image for image in self.images if isinstance(image, Path)]
        return compute_files_key(paths) if len(paths) == len(self.images) else ""

    @functools.cached_property
    def _headers(self) -> np.ndarray:
        """`[num_images, 4]`, the fields of `ImageHeader`."""
        return load_or_compute_rows(
            "headers",
            derive_key(self.key),
            len(self.images),
            lambda: map(np.array, _map_in_threads(_try_read_header, self.images, 1, "Listing")),
        )

    def get_shape(self) -> Shape:
        """Returns the median height and width, and the usual bands, in colour if any image is."""
        headers = self._headers[self._headers[:, 0] > 0]
        if not len(headers):
            raise UserError(f"No image can be read. {self.describe_error(0, (1, 1, 1))}")
        channels = headers[:, 2]
        is_viewable = np.isin(channels, VIEWABLE_CHANNEL_COUNTS)
        usual_channels = (
            channels[is_viewable].max()
            if is_viewable.mean() >= 0.5
            else np.bincount(channels[~is_viewable]).argmax()
        )
        return (*map(int, np.median(headers[:, :2], axis=0)), int(usual_channels))

    @functools.cached_property
    def pixel_summaries(self) -> list[np.ndarray]:
        """Input for `fit_pixel_range`, from a sample of the images that are not uint8."""
        indices = np.flatnonzero(self._headers[:, 3])
        sample = [
            self.images[i] for i in indices[_sample_evenly(len(indices), _MAX_SUMMARIZED_FILES)]
        ]

        def make_chunks() -> Iterator[np.ndarray]:
            return map(np.array, _map_in_threads(_try_summarize_pixels, sample, 1, "Measuring"))

        key = derive_key(self.key)
        return [load_or_compute_rows("range", key, len(sample), make_chunks)] if sample else []

    def describe_error(
        self, index: int, shape: Shape, pixel_range: PixelRange | None = None
    ) -> str:
        """Returns a sentence that says why image `index` is unreadable."""
        image, cause = self.images[index], "it changed while it was read"
        try:
            decode_image(image, shape, pixel_range)
        except DECODE_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error)
        return f"{image if isinstance(image, Path) else f'Image {index}'}: {cause.rstrip('.')}."

    def read_values(self, shape: Shape, pixel_range: PixelRange | None = None) -> DecodedImages:
        """Decodes every image to `shape`. An unreadable one is left black."""
        if len(shape) != 3:
            raise UserError(f"The model takes vectors of shape {shape}, but the data are images.")
        record = np.dtype([("pixels", np.uint8, shape), ("is_readable", bool)])

        def try_decode(image: ImageSource) -> tuple[np.ndarray, bool]:
            with contextlib.suppress(*DECODE_ERRORS):
                return decode_image(image, shape, pixel_range), True
            return np.zeros(shape, np.uint8), False

        def make_chunks() -> Iterator[np.ndarray]:
            chunks = _map_in_threads(try_decode, self.images, record.itemsize, "Decoding")
            return (np.array(chunk, record) for chunk in chunks)

        key = derive_key(self.key, shape, pixel_range)
        decoded = load_or_compute_rows("files", key, len(self.images), make_chunks)
        return DecodedImages(decoded["pixels"], decoded["is_readable"])


def _is_channels_first(shape: Shape, name: str) -> bool:
    first, second, last = shape
    if last <= _MAX_COLOR_CHANNELS or first >= min(second, last) or second <= _MAX_COLOR_CHANNELS:
        return False
    if first <= _MAX_COLOR_CHANNELS or second == last:
        return True
    if first <= _MAX_SPECTRAL_BANDS < min(second, last):
        raise UserError(
            f"{name} has images of shape {shape}, whose channels may be first or last. Put the "
            "channels last, and the longer side first."
        )
    return False


@dataclasses.dataclass(frozen=True)
class ImageArray:
    """An array of images or vectors as the user gave it.

    Attributes:
        values: `[N, H, W]`, `[N, H, W, C]`, `[N, C, H, W]` or `[N, D]`.
        name: What to call it in a message.
        key: Names its converted copy in the cache. Without one, that copy stays in memory.
    """

    values: np.ndarray
    name: str
    key: str = ""

    @functools.cached_property
    def images(self) -> np.ndarray:
        """A view of the values as `[N, H, W, C]` or `[N, D]`."""
        values = self.values
        if values.dtype.kind not in "buif":
            raise UserError(f"{self.name} must hold numbers, not {values.dtype}.")
        if values.ndim not in (2, 3, 4) or not values.size:
            raise UserError(
                f"{self.name} must be images (N×H×W or N×H×W×C) or vectors (N×D), and not empty; "
                f"its shape is {values.shape}."
            )
        if values.ndim == 4 and _is_channels_first(values.shape[1:], self.name):
            return np.moveaxis(values, 1, 3)
        return values[..., None] if values.ndim == 3 else values

    def get_shape(self) -> Shape:
        """Returns the shape of one image or vector."""
        return self.images.shape[1:]

    @property
    def pixel_summaries(self) -> list[np.ndarray]:
        """Input for `fit_pixel_range`, from a sample of the images unless they are uint8."""
        if self.images.ndim == 2 or self.images.dtype == np.uint8:
            return []
        indices = _sample_evenly(len(self.images), _MAX_SUMMARIZED_ROWS)
        return [np.array([summarize_pixels(self.images[index]) for index in indices])]

    def _convert_chunk(
        self, chunk: np.ndarray, shape: Shape, pixel_range: PixelRange | None
    ) -> np.ndarray:
        if not np.isfinite(chunk).all():
            raise UserError(f"{self.name} holds NaN or infinite values.")
        if len(shape) == 1:
            return chunk.astype(np.float32)
        try:
            chunk = convert_to_uint8(chunk, pixel_range)
        except UserError as error:
            raise UserError(f"{self.name}: {error}.") from error
        if chunk.shape[1:] == shape:
            return chunk
        return np.stack([decode_image(image, shape) for image in chunk])

    def read_values(self, shape: Shape, pixel_range: PixelRange | None = None) -> DecodedImages:
        """Converts every row to `shape`."""
        images, own_shape = self.images, self.get_shape()
        are_images = len(own_shape) == len(shape) == 3
        if own_shape != shape and not (are_images and can_convert_channels(own_shape[2], shape[2])):
            raise UserError(f"{self.name} has rows of shape {own_shape}, but {shape} is needed.")
        is_readable = np.ones(len(images), bool)
        if are_images and images.dtype == np.uint8 and own_shape == shape:
            return DecodedImages(images, is_readable)

        def make_chunks() -> Iterator[np.ndarray]:
            row_bytes = np.dtype(np.float32).itemsize * max(map(math.prod, (own_shape, shape)))
            for rows in iterate_slices(len(images), row_bytes):
                yield self._convert_chunk(images[rows], shape, pixel_range)

        key = derive_key(self.key, shape, pixel_range)
        return DecodedImages(
            load_or_compute_rows("rows", key, len(images), make_chunks), is_readable
        )


def resize_images(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Returns `[num_images, *shape]` uint8 images, from `[num_images, height, width, channels]`."""
    if images.shape[1:] == shape:
        return images
    return np.stack([decode_image(image, shape) for image in images])
