"""Maps pixels of any numeric type to uint8, by one range for a whole data set."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ssl_cotrain.errors import UserError


class PixelRange(NamedTuple):
    """The values that become 0 and 255 in images that are not already uint8."""

    low: float
    high: float


_UNIT_RANGE = PixelRange(0.0, 1.0)
_BYTE_RANGE = PixelRange(0.0, 255.0)
_UINT16_RANGE = PixelRange(0.0, 65535.0)
_STANDARD_RANGES = (_UNIT_RANGE, PixelRange(-1.0, 1.0), _BYTE_RANGE, _UINT16_RANGE)
_OVERSHOOT_FRACTION = 0.05  # Of a standard range; interpolation and noise exceed it slightly.
_MIN_USED_FRACTION = 0.25  # Data that spans less of a standard range gets a range of its own.
_PIXEL_QUANTILE, _IMAGE_QUANTILE = 0.002, 0.1  # At each end, what may be an outlier.
_OUTLIER_SPANS = 2  # A value this many typical spans beyond the typical range is clipped.
_MAX_SAMPLED_PIXELS = 2**18
_MAX_UNIT_VALUE = 2  # A float image with larger values is not in 0-1.
_MAX_OUTLIER_FRACTION = 0.01
_CONVERSION_CHUNK_VALUES = 2**22


def summarize_pixels(image: np.ndarray) -> np.ndarray:
    """Returns `[5]`: the minimum, two outer quantiles, the maximum, and 1 if all are integers.

    The summary of an image without finite values is NaN.
    """
    stride = int(np.sqrt(image.size / _MAX_SAMPLED_PIXELS)) + 1
    values = image[::stride, ::stride].astype(np.float64).ravel()
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return np.full(5, np.nan)
    margin = min(int(len(values) * _PIXEL_QUANTILE) + 1, (len(values) - 1) // 2)
    return np.append(values[[0, margin, -1 - margin, -1]], (values % 1 == 0).all())


def fit_pixel_range(summaries: Iterable[np.ndarray]) -> PixelRange | None:
    """Chooses one range for a data set, which neither a hot pixel nor a few odd images distort.

    Args:
        summaries: `[num_images, 5]` arrays, with rows from `summarize_pixels`.

    Returns:
        A standard range if the data fills one, else the data's own; None if there are no rows.
    """
    rows = np.concatenate([np.zeros((0, 5)), *summaries])
    rows = rows[~np.isnan(rows[:, 0])]
    if not len(rows):
        return None
    values, is_integer = rows[:, :4], rows[:, 4].all()
    typical_low = np.quantile(values[:, 1], _IMAGE_QUANTILE, method="nearest")
    typical_high = np.quantile(values[:, 2], 1 - _IMAGE_QUANTILE, method="nearest")
    if margin := _OUTLIER_SPANS * (typical_high - typical_low):
        values = values[(values >= typical_low - margin) & (values <= typical_high + margin)]
    low, high = float(values.min()), float(values.max())
    for standard in _STANDARD_RANGES:
        span = standard.high - standard.low
        tolerance = _OVERSHOOT_FRACTION * span
        is_lossless = is_integer and standard in (_UNIT_RANGE, _BYTE_RANGE)
        is_inside = standard.low - tolerance <= low and high <= standard.high + tolerance
        if is_inside and (is_lossless or high - low >= _MIN_USED_FRACTION * span):
            return standard
    return PixelRange(low, high if high > low else low + 1)


def _infer_high_values(pixels: np.ndarray) -> np.ndarray:
    """Returns each image's white level, for a model that has seen only uint8 images."""
    lows, highs = np.fmin.reduce(pixels, axis=1), np.fmax.reduce(pixels, axis=1)
    max_unit_value = _MAX_UNIT_VALUE if pixels.dtype.kind == "f" else 1
    white = np.where(highs <= max_unit_value, _UNIT_RANGE.high, _BYTE_RANGE.high)
    if pixels.dtype.kind in "iu" and pixels.dtype != np.int64:  # How 16-bit files are decoded.
        white = np.where(highs > _BYTE_RANGE.high, _UINT16_RANGE.high, white)
    is_outside = (lows < -_MIN_USED_FRACTION * white) | (highs > _MAX_UNIT_VALUE * white)
    if is_outside.any():
        raise UserError(
            f"an image has pixels from {lows[is_outside][0]:g} to {highs[is_outside][0]:g}, but the "
            "training images were 8-bit, so they must lie in 0-1 or 0-255"
        )
    return white


def _get_high_values(pixels: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Returns each image's white level. A model of 0-1 also takes 0-255, and the reverse."""
    if pixel_range is None:
        return _infer_high_values(pixels)
    is_other_scale = np.zeros(len(pixels), bool)
    if pixel_range == _UNIT_RANGE:
        is_other_scale = (pixels > _MAX_UNIT_VALUE).mean(axis=1) > _MAX_OUTLIER_FRACTION
    elif pixel_range == _BYTE_RANGE and pixels.dtype.kind == "f":
        is_other_scale = pixels.max(axis=1) <= 1 + _OVERSHOOT_FRACTION
        is_other_scale[is_other_scale] = (pixels[is_other_scale] % 1 != 0).any(axis=1)
    other_range = _BYTE_RANGE if pixel_range == _UNIT_RANGE else _UNIT_RANGE
    return np.where(is_other_scale, other_range.high, pixel_range.high)


def convert_to_uint8(images: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Scales and clips pixels. The result for an image never depends on the other images.

    Args:
        images: `[num_images, ...]` of any numeric type. NaN becomes 0; uint8 is left unchanged.
        pixel_range: From `fit_pixel_range`, or None if all training images were uint8.

    Returns:
        uint8 of the same shape.
    """
    if images.dtype == np.uint8:
        return images
    if images.dtype == bool:
        return images.astype(np.uint8) * np.uint8(255)
    pixels = images.reshape(len(images), -1)
    low = pixel_range.low if pixel_range else 0.0
    scales = (255 / (_get_high_values(pixels, pixel_range) - low)).astype(np.float32)[:, None]
    converted = np.empty(pixels.shape, np.uint8)
    step = max(_CONVERSION_CHUNK_VALUES // len(pixels), 1)
    for start in range(0, pixels.shape[1], step):
        chunk = pixels[:, start : start + step]
        shifted = (chunk - np.float64(low) if low else chunk).astype(np.float32)
        converted[:, start : start + step] = np.fmax(shifted * scales, 0).round().clip(max=255)
    return converted.reshape(images.shape)
