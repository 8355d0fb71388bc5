"""Decodes one image as a viewer would show it, and brings it to a given shape."""

import contextlib
import functools
import logging
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ssl_cotrain.data.pixel_range import PixelRange, convert_to_uint8
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import limits

if TYPE_CHECKING:
    import tifffile

Shape = tuple[int, ...]  # (height, width, channels) for images, (length,) for vectors.
# A file, an encoded image in memory, a PIL image, or `[height, width]` or `[height, width, bands]`.
ImageSource = Path | IO[bytes] | Image.Image | np.ndarray

# What the decoders raise on corrupt files. RuntimeError is the base of imagecodecs' errors.
DECODE_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError),
    *(ZeroDivisionError, struct.error, Image.DecompressionBombError),
)
VIEWABLE_CHANNEL_COUNTS = (1, 3)

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_GRAY_MODES = frozenset({"1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B"})
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG"
_PNG_BIT_DEPTH_OFFSET = 24  # The colour type follows it.
_PNG_16_BIT_MULTICHANNEL_TYPES = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
# For each EXIF orientation: whether to transpose, and then the step along rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_UPRIGHT = (False, 1, 1)
# An image is stretched by up to 4/3. Stored digests depend on the order of the arithmetic.
_STRETCHED_SIDE, _ORIGINAL_SIDE = 4, 3
_MAX_COLOR_SAMPLES = 4
_MIN_WHITE_LEVEL = 224
_MIN_WHITE_FRACTION, _MAX_OPAQUE_FRACTION = 0.9, 0.9  # Of a white drawing on transparency.
_MAX_CONCURRENT_PIXELS = 32_000_000  # Larger images are decoded one at a time.
_LARGE_IMAGE_LOCK = threading.Lock()

Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS // 2  # Pillow rejects twice its own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Unreadable files are reported once, by name, in place of the decoders' own messages.
for _library in ("PIL", "tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class ImageHeader(NamedTuple):
    """An image's upright size, its channels without alpha, and whether its pixels are not uint8."""

    height: int
    width: int
    channels: int
    needs_pixel_range: bool


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _read_orientation(image: Image.Image) -> int:
    """`ImageOps.exif_transpose` would also rewrite the other tags, which fails if one is mistyped."""
    with contextlib.suppress(*DECODE_ERRORS):
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value[0] if isinstance(value, tuple | bytes) else value)
    return 1


def _orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, _UPRIGHT)
    return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step]


def _make_header(size: Shape, channels: int, needs_range: bool, orientation: int) -> ImageHeader:
    is_transposed, _, _ = _ORIENTATIONS.get(orientation, _UPRIGHT)
    height, width = size[::-1] if is_transposed else size
    return ImageHeader(height, width, channels, needs_range)


class _OpenImage:
    """An image whose header is read. `read_pixels` returns upright `[height, width, bands]`."""

    header: ImageHeader
    has_alpha = False  # Whether the last band is opacity.

    def read_pixels(self, min_side: int | None) -> np.ndarray | Image.Image:
        raise NotImplementedError


class _ArrayImage(_OpenImage):
    def __init__(self, pixels: np.ndarray) -> None:
        if pixels.dtype.kind not in "buif" or pixels.ndim not in (2, 3) or not pixels.size:
            raise UserError(f"an image must be H×W or H×W×C numbers, got shape {pixels.shape}")
        self.pixels = np.atleast_3d(pixels)
        self.header = ImageHeader(*self.pixels.shape, pixels.dtype != np.uint8)  # type: ignore[call-arg,arg-type]

    def read_pixels(self, min_side: int | None) -> np.ndarray:
        return self.pixels


class _PillowImage(_OpenImage):
    def __init__(self, image: Image.Image, is_owned: bool) -> None:
        self.image, self.is_owned = image, is_owned
        # A PNG's `getexif` would decode it whole.
        orientation = _read_orientation(image) if "exif" in image.info else 1
        channels = 1 if image.mode in _GRAY_MODES else 3
        self.header = _make_header(image.size[::-1], channels, image.mode[0] in "IF", orientation)

    def read_pixels(self, min_side: int | None) -> np.ndarray | Image.Image:
        image = self.image
        if min_side and self.is_owned:  # A JPEG decodes much faster at a smaller scale.
            image.draft(None, (min_side, min_side))
        image.load()
        orientation = _read_orientation(image)
        if self.header.needs_pixel_range:
            return _orient_pixels(np.atleast_3d(np.asarray(image)), orientation)
        is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, _UPRIGHT)
        for is_needed, operation in (
            (is_transposed, Image.Transpose.TRANSPOSE),
            (row_step < 0, Image.Transpose.FLIP_TOP_BOTTOM),
            (column_step < 0, Image.Transpose.FLIP_LEFT_RIGHT),
        ):
            image = image.transpose(operation) if is_needed else image
        return image


class _HighDepthPng(_OpenImage):
    """Pillow keeps only the high byte of 16-bit colour, which erases dim images."""

    def __init__(self, file: IO[bytes], image: Image.Image, is_gray: bool) -> None:
        self.file, self.has_alpha = file, image.mode.endswith("A")
        self.header = _make_header(image.size[::-1], 1 if is_gray else 3, True, 1)

    def read_pixels(self, min_side: int | None) -> np.ndarray:
        import imagecodecs

        self.file.seek(0)
        return imagecodecs.png_decode(self.file.read())[
            ..., : self.header.channels + self.has_alpha
        ]


class _ScientificTiff(_OpenImage):
    """A TIFF with more than 8 bits, or whose samples or grey pages are bands."""

    def __init__(self, series: "tifffile.TiffPageSeries") -> None:
        page, shape = series.keyframe, series.shape
        self.series, self.orientation = series, page.tags.valueof("Orientation", 1)
        if len(shape) not in (2, 3) or series.dtype.kind not in "buif":
            raise UserError(f"it holds a {series.dtype} stack of shape {shape}, not one image")
        # tifffile stores an H×W×C array without metadata as H pages, whose axis it calls Q.
        self.is_planar = series.axes[1:] == "YX" and (series.axes[0] != "Q" or shape[0] <= shape[2])
        *size, bands = (*shape[1:], shape[0]) if self.is_planar else (*shape, 1)[:3]
        limits.check_limit("its number of bands or pages", bands, limits.IMAGE_BANDS)
        limits.check_limit("its number of pixels", math.prod(size), limits.IMAGE_PIXELS)
        limits.check_limit("its size in bytes", series.nbytes, limits.IMAGE_BYTES)
        # tifffile marks the fourth band of any array as alpha, even where it is near infrared.
        self.has_alpha = bands in (2, 4) and any(page.extrasamples) and series.kind != "shaped"
        needs_range = series.dtype != np.uint8
        self.header = _make_header(
            tuple(size), bands - self.has_alpha, needs_range, self.orientation
        )

    def read_pixels(self, min_side: int | None) -> np.ndarray:
        pixels = np.atleast_3d(self.series.asarray(maxworkers=1))
        return _orient_pixels(
            np.moveaxis(pixels, 0, 2) if self.is_planar else pixels, self.orientation
        )


def _open_scientific_tiff(tiff: "tifffile.TiffFile") -> _ScientificTiff | None:
    """Returns None for an ordinary 8-bit picture, which Pillow reads."""
    import tifffile

    # Thumbnails and masks are no images of their own.
    all_series = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if len(all_series) != 1:
        raise UserError(f"it holds {len(all_series)} separate images, not one")
    series, page = all_series[0], all_series[0].keyframe
    is_gray = page.photometric <= tifffile.PHOTOMETRIC.MINISBLACK
    max_samples = 1 + any(page.extrasamples) if is_gray else _MAX_COLOR_SAMPLES
    is_ordinary = series.dtype in (np.uint8, bool) and page.samplesperpixel <= max_samples
    return None if is_ordinary and series.size == page.size else _ScientificTiff(series)


@contextlib.contextmanager
def _open_image(source: ImageSource) -> Iterator[_OpenImage]:
    if isinstance(source, np.ndarray):
        yield _ArrayImage(source)
        return
    if isinstance(source, Image.Image):
        yield _PillowImage(source, is_owned=False)
        return
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        signature = file.read(_PNG_BIT_DEPTH_OFFSET + 2)
        file.seek(0)
        if signature.startswith(_TIFF_SIGNATURES):
            import tifffile

            if tiff := _open_scientific_tiff(stack.enter_context(tifffile.TiffFile(file))):
                yield tiff
                return
        _register_heif()
        try:
            image = stack.enter_context(Image.open(file, formats=_PILLOW_FORMATS))
        except Image.UnidentifiedImageError as error:
            raise UserError("it is corrupt, or not in a supported image format") from error
        png_type = signature[_PNG_BIT_DEPTH_OFFSET:]
        if signature.startswith(_PNG_SIGNATURE) and png_type in _PNG_16_BIT_MULTICHANNEL_TYPES:
            yield _HighDepthPng(file, image, is_gray=png_type == b"\x10\x04")
        else:
            yield _PillowImage(image, is_owned=True)


@contextlib.contextmanager
def _open_for_decoding(source: ImageSource) -> Iterator[_OpenImage]:
    with _open_image(source) as image:
        is_large = image.header.height * image.header.width > _MAX_CONCURRENT_PIXELS
        with _LARGE_IMAGE_LOCK if is_large else contextlib.nullcontext():
            yield image


def read_header(source: ImageSource) -> ImageHeader:
    """Returns an image's header, or raises one of `DECODE_ERRORS`."""
    with _open_image(source) as image:
        return image.header


@contextlib.contextmanager
def open_raw_pixels(source: ImageSource) -> Iterator[np.ndarray]:
    """Yields `[height, width, channels]` in the image's own numeric type."""
    with _open_for_decoding(source) as image:
        yield np.atleast_3d(np.asarray(image.read_pixels(None)))[..., : image.header.channels]


def _to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _flatten_transparency(image: Image.Image) -> Image.Image:
    """Composites on white, or on black if white would hide what is drawn."""
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    levels = image.convert("L").histogram(mask=alpha)  # Of the pixels that are not transparent.
    is_white = sum(levels[_MIN_WHITE_LEVEL:]) > _MIN_WHITE_FRACTION * sum(levels)
    opaque_fraction = np.average(np.linspace(0, 1, 256), weights=alpha.histogram())
    color = "black" if is_white and opaque_fraction < _MAX_OPAQUE_FRACTION else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, color), image)


def _read_uint8(
    image: _OpenImage, min_side: int, pixel_range: PixelRange | None
) -> Image.Image | np.ndarray:
    """Returns an opaque PIL image, or `[height, width, bands]` if it is neither grey nor RGB."""
    decoded, channels = image.read_pixels(min_side), image.header.channels
    if isinstance(decoded, np.ndarray):
        pixels = convert_to_uint8(decoded[None, ..., :channels], pixel_range)[0]
        if channels not in VIEWABLE_CHANNEL_COUNTS:
            return pixels
        if image.has_alpha:
            opaque = np.iinfo(decoded.dtype).max if decoded.dtype.kind in "iu" else 1
            alpha = convert_to_uint8(decoded[None, ..., channels:], PixelRange(0, opaque))[0]
            pixels = np.dstack([pixels, alpha])
        decoded = _to_pillow(pixels)
    return _flatten_transparency(decoded) if decoded.has_transparency_data else decoded


def compute_fitted_size(height: int, width: int, shape: Shape) -> tuple[int, int]:
    """Fits an image into a shape by stretching it up to a third, so that nothing is cropped away.

    Args:
        height: The image's height.
        width: The image's width.
        shape: `(height, width, channels)` of the result.

    Returns:
        The image's new height and width. The rest of `shape` is padding.
    """
    relative_aspect = width * shape[0] / (height * shape[1])
    new_height = shape[0] * min(_STRETCHED_SIDE / _ORIGINAL_SIDE / relative_aspect, 1)
    new_width = shape[1] * min(relative_aspect * _STRETCHED_SIDE / _ORIGINAL_SIDE, 1)
    return max(round(new_height), 1), max(round(new_width), 1)


def _resize_and_pad(image: Image.Image, shape: Shape) -> np.ndarray:
    height, width, channels = shape
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        size = compute_fitted_size(image.height, image.width, shape)[::-1]
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    pixels = np.asarray(image).reshape(image.height, image.width, channels)
    gaps = height - image.height, width - image.width
    if not any(gaps):
        return pixels
    return np.pad(pixels, [(gap // 2, gap - gap // 2) for gap in gaps] + [(0, 0)], mode="mean")


def can_convert_channels(channels: int, expected_channels: int) -> bool:
    """Returns whether the counts are equal, or are those of grey and RGB."""
    counts = {channels, expected_channels}
    return len(counts) == 1 or counts == set(VIEWABLE_CHANNEL_COUNTS)


def decode_image(
    source: ImageSource, shape: Shape, pixel_range: PixelRange | None = None
) -> np.ndarray:
    """Decodes an image for a model, or raises one of `DECODE_ERRORS`.

    Args:
        source: The image.
        shape: `(height, width, channels)` of the result.
        pixel_range: Scales pixels that are not uint8.

    Returns:
        uint8 of that shape.
    """
    with _open_for_decoding(source) as image:
        if not can_convert_channels(image.header.channels, shape[2]):
            raise UserError(f"it has {image.header.channels} bands or pages, not {shape[2]}")
        decoded = _read_uint8(image, max(shape[:2]), pixel_range)
        if isinstance(decoded, Image.Image):
            return _resize_and_pad(decoded, shape)
        bands = map(Image.fromarray, np.moveaxis(decoded, 2, 0))
        return np.dstack([_resize_and_pad(band, (*shape[:2], 1)) for band in bands])


def decode_thumbnail(
    source: ImageSource, max_side: int, pixel_range: PixelRange | None = None
) -> Image.Image:
    """Decodes an image for display, or raises one of `DECODE_ERRORS`.

    Args:
        source: The image.
        max_side: A larger image is reduced to this, with its aspect ratio.
        pixel_range: Scales pixels that are not uint8.

    Returns:
        An RGB image. That of a multi-band image shows the mean of its bands.
    """
    with _open_for_decoding(source) as image:
        decoded = _read_uint8(image, max_side, pixel_range)
        if isinstance(decoded, np.ndarray):
            decoded = Image.fromarray(decoded.mean(axis=2, dtype=np.float32).astype(np.uint8))
        thumbnail = decoded.convert("RGB")
    thumbnail.thumbnail((max_side, max_side))
    thumbnail.info.clear()  # The orientation has been applied.
    return thumbnail
