"""Convolution and pooling in the forms that XLA runs fastest on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array, lax

# Up to this many input channels, one matrix product with im2col patches is fastest.
_MAX_IM2COL_CHANNELS = 4


def _concatenate_shifts(x: Array, axis: int, size: int) -> Array:
    """Joins `size` zero-padded copies of `x`, shifted along `axis`, as channels."""
    padding = [(size // 2, size // 2) if a == axis else (0, 0) for a in range(4)]
    # The barrier keeps the padding out of the copy loop, which then vectorises.
    padded = lax.optimization_barrier(jnp.pad(x, padding))
    copies = [lax.slice_in_dim(padded, i, i + x.shape[axis], axis=axis) for i in range(size)]
    # Stacking compiles to a faster loop than concatenating the channels, if the reshape stays out.
    return lax.optimization_barrier(jnp.stack(copies, axis=-2)).reshape(*x.shape[:-1], -1)


def _flatten_pixels(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _project_channels(x: Array, matrix: Array) -> Array:
    return (_flatten_pixels(x) @ matrix.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)


def _xla_conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@jax.custom_vjp
def _cpu_conv(x: Array, kernel: Array) -> Array:
    return _xla_conv(x, kernel)


def _cpu_conv_backward(residuals: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """XLA's own gradients leave its fast path. These are a forward convolution and one product.

    Shifting `x` across and `grad` down moves a third of the memory that im2col would.
    """
    x, kernel = residuals
    size, _, in_channels, out_channels = kernel.shape
    products = _flatten_pixels(_concatenate_shifts(x, 2, size)).T @ _flatten_pixels(
        _concatenate_shifts(grad, 1, size)
    )
    kernel_grad = products.reshape(size, in_channels, size, out_channels).transpose(2, 0, 1, 3)[
        ::-1
    ]
    return _xla_conv(grad, kernel[::-1, ::-1].swapaxes(2, 3)), kernel_grad


_cpu_conv.defvjp(lambda x, kernel: (_xla_conv(x, kernel), (x, kernel)), _cpu_conv_backward)


def conv2d(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolves images with an odd, square kernel, zero-padded by half its size.

    Args:
        x: `[batch_size, height, width, in_channels]`.
        kernel: `[size, size, in_channels, out_channels]`.
        stride: The same for both axes.

    Returns:
        `[batch_size, ceil(height / stride), ceil(width / stride), out_channels]`.
    """
    size = len(kernel)
    if size == 1:
        return _project_channels(x[:, ::stride, ::stride], kernel)
    if stride > 1 or jax.default_backend() != "cpu":
        return _xla_conv(x, kernel, stride)
    if x.shape[-1] <= _MAX_IM2COL_CHANNELS:
        return _project_channels(
            _concatenate_shifts(_concatenate_shifts(x, 2, size), 1, size), kernel
        )
    return _cpu_conv(x, kernel)


@jax.custom_vjp
def _window_max(windows: Array) -> Array:
    return _window_max_forward(windows)[0]


def _window_max_forward(windows: Array) -> tuple[Array, Array]:
    a, b, c, d = (windows[:, :, i, :, j] for i in (0, 1) for j in (0, 1))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    argmax = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), argmax


def _window_max_backward(argmax: Array, grad: Array) -> tuple[Array]:
    corner = jnp.arange(4).reshape(2, 1, 2, 1)
    return (jnp.where(argmax[:, :, None, :, None] == corner, grad[:, :, None, :, None], 0),)


_window_max.defvjp(_window_max_forward, _window_max_backward)


def _split_windows(x: Array, fill: float) -> Array:
    """Splits NHWC into 2x2 windows, padding an odd side with `fill`."""
    n, height, width, channels = x.shape
    if height % 2 or width % 2:
        x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], constant_values=fill)
    return x.reshape(n, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels)


def max_pool(x: Array) -> Array:
    """Halves each side, rounding up. A tie sends its gradient to the first maximum."""
    return _window_max(_split_windows(x, -jnp.inf))


def space_to_depth(x: Array) -> Array:
    """Halves each side, rounding up, by moving each 2x2 window into the channels."""
    windows = _split_windows(x, 0).swapaxes(2, 3)
    return windows.reshape(*windows.shape[:3], -1)
