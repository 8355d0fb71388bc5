"""Augmentations: pure functions from a key and one HWC image in [0, 1] to another."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Augmentation = Callable[[Array, Array], Array]


def _sample_bilinear(image: Array, rows: Array, columns: Array) -> Array:
    """Reads the image bilinearly at `[height, width]` coordinates, clamped to its edges."""
    height, width, channels = image.shape
    rows, columns = jnp.clip(rows, 0, height - 1), jnp.clip(columns, 0, width - 1)
    top, left = jnp.floor(rows), jnp.floor(columns)
    row_weight, column_weight = (rows - top)[..., None], (columns - left)[..., None]
    flat = jnp.pad(image, [(0, 1), (0, 1), (0, 0)]).reshape(-1, channels)
    corner = (top * (width + 1) + left).astype(jnp.int32)
    flat, corner = lax.optimization_barrier((flat, corner))
    a, b, c, d = (
        flat.at[corner + step].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for step in (0, 1, width + 1, width + 2)
    )
    return (1 - row_weight) * (a + column_weight * (b - a)) + row_weight * (
        c + column_weight * (d - c)
    )


def _sample_nearest(image: Array, rows: Array, columns: Array) -> Array:
    """Reads the pixels nearest to `[height, width]` coordinates, which keeps the image's sharpness."""
    height, width, channels = image.shape
    rows, columns = jnp.clip(rows, 0, height - 1), jnp.clip(columns, 0, width - 1)
    indices = (jnp.round(rows) * width + jnp.round(columns)).astype(jnp.int32)
    flat, indices = lax.optimization_barrier((image.reshape(-1, channels), indices))
    return flat.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


_SAMPLERS = {"bilinear": _sample_bilinear, "nearest": _sample_nearest}


def _apply_affine(image: Array, matrix: Array, shift: Array, interpolation: str) -> Array:
    """Applies a 2x2 matrix about the center, and a shift by a fraction of each side."""
    sides = np.array(image.shape[:2], np.float32)
    center = (sides - 1) / 2
    y, x = (np.arange(side, dtype=np.float32) - c for side, c in zip(sides, center, strict=True))

    def compute_coordinates(axis: int) -> Array:
        offsets = matrix[axis, 0] * y[:, None] + matrix[axis, 1] * x + shift[axis] * sides[axis]
        return offsets + center[axis]

    return _SAMPLERS[interpolation](image, compute_coordinates(0), compute_coordinates(1))


def _make_linear_map(degrees: Array, shear: Array, log_scale: Array) -> Array:
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    rotation = jnp.array([[cos, -sin], [sin, cos]])
    return rotation @ jnp.array([[1, shear[0]], [shear[1], 1]]) * jnp.exp(log_scale)


def _apply_cutout(
    image: Array, center: Array, fraction: Array | float, fill: Array | float
) -> Array:
    """Fills a box; `center` and the length of its sides are fractions of the image's."""
    y, x = (
        jnp.abs((np.arange(side) + 0.5) / side - center[axis]) < fraction / 2
        for axis, side in enumerate(image.shape[:2])
    )
    return jnp.where((y[:, None] & x)[..., None], fill, image)


def _blend_images(base: Array | float, image: Array, factor: Array) -> Array:
    return jnp.clip(base + factor * (image - base), 0, 1)


def _to_grayscale(image: Array) -> Array:
    return image.mean(-1, keepdims=True)


def apply_separable_filter(image: Array, taps: tuple[float, ...]) -> Array:
    """Filters rows and columns with the same taps, reflecting at the edges.

    Args:
        image: `[height, width, channels]`.
        taps: An odd number of filter weights, which are normalized to sum to 1.

    Returns:
        `[height, width, channels]`.
    """
    for axis in (0, 1):
        side = image.shape[axis]
        padding = [(len(taps) // 2,) * 2 if a == axis else (0, 0) for a in range(3)]
        padded = jnp.pad(image, padding, mode="reflect")
        parts = (t * lax.slice_in_dim(padded, i, i + side, axis=axis) for i, t in enumerate(taps))
        image = jnp.asarray(sum(parts)) / sum(taps)
    return image


@dataclasses.dataclass(frozen=True)
class Distort:
    """Geometry, color and cutout, each drawn uniformly up to its limit. 0 disables one.

    Attributes:
        shift: Fraction of each side.
        rotate: Degrees.
        shear: Slope.
        scale: Logarithm of the stretch of each axis.
        color: Logarithm of the change in brightness, contrast, gamma and saturation.
        cutout: Fraction of each side that a box covers.
        flip: Whether half the images are mirrored.
        interpolation: `bilinear` or `nearest`.
    """

    shift: float = 0.0
    rotate: float = 0.0
    shear: float = 0.0
    scale: float = 0.0
    color: float = 0.0
    cutout: float = 0.0
    flip: bool = False
    interpolation: str = "bilinear"

    def scale_limits(self, strength: float, geometry: float = 1.0) -> "Distort":
        """Multiplies every limit by `strength`, and the geometric ones also by `geometry`."""
        geometric = ("shift", "rotate", "shear", "scale")
        limits = {name: getattr(self, name) * strength * geometry for name in geometric}
        limits |= {name: getattr(self, name) * strength for name in ("color", "cutout")}
        return dataclasses.replace(self, **limits)

    def __call__(self, key: Array, image: Array) -> Array:
        # A single draw: each call of the generator costs more than the numbers that it returns.
        uniform = jax.random.uniform(key, (17,), minval=-1)
        if self.flip:
            image = jnp.where(uniform[0] > 0, image[:, ::-1], image)
        if self.shift or self.rotate or self.shear or self.scale:
            # Rotating an elongated image would move its ends out of the frame.
            aspect_ratio = min(image.shape[:2]) / max(image.shape[:2])
            matrix = _make_linear_map(
                self.rotate * aspect_ratio * uniform[1],
                self.shear * aspect_ratio * uniform[2:4],
                self.scale * uniform[4:6],
            )
            image = _apply_affine(image, matrix, self.shift * uniform[6:8], self.interpolation)
        if self.color:
            brightness, contrast, gamma, saturation = jnp.exp(self.color * uniform[8:12])
            if image.shape[-1] == 3:
                image = _blend_images(_to_grayscale(image), image, saturation**2)
                image = image * (1 + self.color / 4 * uniform[12:15])
            image = _blend_images(image.mean(), image * brightness, contrast)
            # A rational curve that bends like a power and costs far less.
            image = image / (image + gamma * (1 - image))
        if self.cutout:
            image = _apply_cutout(image, (uniform[15:17] + 1) / 2, self.cutout, image.mean((0, 1)))
        return image


# `distort` at `augment.strength=1`.
STANDARD_DISTORTION = Distort(shift=0.12, rotate=15, shear=0.1, scale=0.2, color=0.3, cutout=0.25)


def _equalize_histogram(image: Array, bins: int = 8) -> Array:
    """Maps each channel through its own cumulative histogram, linear within each bin."""
    level = jnp.minimum(jnp.floor(image * bins), bins - 1)
    parts = ((level == i).mean((0, 1)) * jnp.clip(image * bins - i, 0, 1) for i in range(bins))
    return jnp.asarray(sum(parts))


@dataclasses.dataclass(frozen=True)
class RandAugment:
    """FixMatch's strong augmentation (Sohn et al., 2020, Table 12), followed by cutout.

    Each image gets `operations` of the fourteen, at random strengths. They run in a fixed order,
    so that the five geometric ones share one resampling with the weak `shift`.
    """

    operations: int = 2
    shift: float = 0.125
    cutout: float = 0.5
    flip: bool = False
    interpolation: str = "bilinear"

    def __call__(self, key: Array, image: Array) -> Array:
        draws = jax.random.uniform(key, (20 + self.operations,))
        uniform, signed = draws[:20], 2 * draws[:20] - 1
        # 0 rotate, 1-2 shear, 3-4 translate, 5 autocontrast, 6 equalize, 7 sharpness, 8 color,
        # 9 contrast, 10 brightness, 11 posterize, 12 solarize, 13 identity.
        is_selected = (jnp.floor(14 * draws[20:, None]) == jnp.arange(14)).any(0)
        factor = jnp.where(is_selected, 0.05 + 0.9 * uniform[:14], 1)
        amount = is_selected * signed[:14]

        if self.flip:
            image = jnp.where(uniform[14] < 0.5, image[:, ::-1], image)
        matrix = _make_linear_map(30 * amount[0], 0.3 * amount[1:3], jnp.zeros(2))
        image = _apply_affine(
            image, matrix, 0.3 * amount[3:5] + self.shift * signed[15:17], self.interpolation
        )
        low, high = image.min((0, 1)), image.max((0, 1))
        image = jnp.where(is_selected[5] & (high > low), (image - low) / (high - low + 1e-8), image)
        image = jnp.where(is_selected[6], _equalize_histogram(image), image)
        image = _blend_images(apply_separable_filter(image, (1, 2, 1)), image, factor[7])
        image = _blend_images(_to_grayscale(image), image, factor[8])
        image = _blend_images(image.mean(), image, factor[9]) * factor[10]
        step = 2 ** jnp.floor(5 * uniform[11]) / 255
        image = jnp.where(is_selected[11], jnp.floor(image / step + 1e-3) * step, image)
        image = jnp.where(is_selected[12] & (image >= uniform[12]), 1 - image, image)
        return _apply_cutout(image, uniform[17:19], self.cutout * uniform[19], 0.5)


@dataclasses.dataclass(frozen=True)
class FeatureNoise:
    """For frozen features: inverted dropout of a vector's entries, with probability `rate`."""

    rate: float

    def __call__(self, key: Array, vector: Array) -> Array:
        return vector * jax.random.bernoulli(key, 1 - self.rate, vector.shape) / (1 - self.rate)
