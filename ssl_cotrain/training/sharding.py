"""Splits rows into equal, padded shards for the devices, and gathers them without the padding."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils

from ssl_cotrain.array_types import PyTree
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.layers import DEVICE_AXIS


def is_primary_host() -> bool:
    """Returns whether this process is the one that writes files."""
    return jax.process_index() == 0


def assert_hosts_agree(value: int, description: str) -> None:
    """Raises a `UserError` that names `description` unless all hosts pass the same `value`."""
    if len(np.unique(multihost_utils.process_allgather(np.int32(value)))) > 1:
        raise UserError(
            f"The hosts disagree about {description}. They must share the workdir and the cache."
        )


def get_shard_size(row_count: int) -> int:
    """Returns the number of rows that one device holds, padding included."""
    return -(-row_count // jax.device_count())


def shard_rows(values: np.ndarray) -> np.ndarray:
    """Maps `[rows, ...]` to this host's `[devices, shard_size, ...]`, padded by repeating rows."""
    shard_size, device_count = get_shard_size(len(values)), jax.local_device_count()
    start = jax.process_index() * device_count * shard_size
    indices = np.arange(start, start + device_count * shard_size) % max(len(values), 1)
    return values[indices].reshape(device_count, shard_size, *values.shape[1:])


def replicate_on_host(values: np.ndarray) -> np.ndarray:
    """Adds a leading axis with one copy for each of this host's devices."""
    return np.stack([values] * jax.local_device_count())


def unreplicate(tree: PyTree) -> PyTree:
    """Copies one replica of each array to the host."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


# The functions below run inside a `pmap` over `DEVICE_AXIS`.


def get_global_indices(row_count: int) -> Array:
    """Returns the `[shard_size]` indices of this device's rows. Padding is `>= row_count`."""
    shard_size = get_shard_size(row_count)
    return lax.axis_index(DEVICE_AXIS) * shard_size + jnp.arange(shard_size)


def get_row_mask(row_count: int) -> Array:
    """Returns `[shard_size]` floats: 1 for this device's real rows, and 0 for padding."""
    return jnp.float32(get_global_indices(row_count) < row_count)


def derive_row_keys(key: Array, row_count: int) -> Array:
    """Returns `[shard_size]` keys by global index, so that the device count changes no draw."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, get_global_indices(row_count))


@jax.custom_vjp
def _replicate_gradient(values: Array) -> Array:
    """The identity, whose gradient is averaged over the devices."""
    return values


_replicate_gradient.defvjp(
    lambda values: (values, None), lambda _, gradient: (lax.pmean(gradient, DEVICE_AXIS),)
)


def take_shard(values: Array) -> Array:
    """Maps replicated `[rows, ...]` values to this device's `[shard_size, ...]`.

    The gradient of a replicated loss with respect to `values` is whole on every device.
    """
    if jax.device_count() == 1:
        return values
    values = _replicate_gradient(values)
    return values[get_global_indices(len(values)) % len(values)]


def gather_rows(shard: PyTree, row_count: int, axis: int = 0) -> PyTree:
    """Concatenates the shards of all devices.

    Args:
        shard: Arrays of length `shard_size` along `axis`.
        row_count: The number of rows without padding.
        axis: The sharded axis.

    Returns:
        The same tree with arrays of length `row_count` along `axis`, equal on all devices.
    """
    if not row_count or jax.device_count() == 1:
        return shard

    def gather_array(values: Array) -> Array:
        padded = lax.all_gather(values, DEVICE_AXIS, axis=axis, tiled=True)
        return lax.slice_in_dim(padded, 0, row_count, axis=axis)

    return jax.tree.map(gather_array, shard)
