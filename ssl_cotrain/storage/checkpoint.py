"""Versioned safetensors files: arrays by path, metadata as JSON, and a checksum. Never a pickle."""

import json
from pathlib import Path

import flax.serialization
import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import empty_node, flatten_dict, unflatten_dict

from ssl_cotrain.array_types import Json, PyTree
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage.atomic import atomic_write
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.storage.workdir import FORMAT_VERSION, check_version

_HEADER_KEY = "ssl_cotrain"


def _flatten_tree(tree: PyTree) -> dict[str, PyTree]:
    state = flax.serialization.to_state_dict(tree)
    return dict(flatten_dict(state, sep="/", keep_empty_nodes=True))


def _compute_checksum(arrays: dict[str, np.ndarray], metadata: Json) -> str:
    parts = (part for name in sorted(arrays) for part in (name, arrays[name]))
    return compute_digest(json.dumps(metadata), *parts)


def save_arrays(path: Path, tree: PyTree, metadata: dict[str, Json]) -> None:
    """Writes a file atomically.

    Args:
        path: The file.
        tree: Dictionaries and tuples of arrays. Their keys and indices become the stored keys.
        metadata: Stored beside the arrays, as JSON.
    """
    leaves = _flatten_tree(tree).items()
    arrays = {name: np.array(leaf, order="C") for name, leaf in leaves if leaf is not empty_node}
    header = {
        "format_version": FORMAT_VERSION,
        "checksum": _compute_checksum(arrays, metadata),
        "notes": metadata,
    }
    with atomic_write(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {_HEADER_KEY: json.dumps(header)}))


def load_arrays(path: Path) -> tuple[dict[str, PyTree], dict[str, Json]]:
    """Returns a file's arrays as nested dictionaries, and its metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, metadata, checksum = header["format_version"], header["notes"], header["checksum"]
    except (OSError, safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{path} is corrupt or missing ({error}).") from error
    check_version(version, path)
    if checksum != _compute_checksum(arrays, metadata):
        raise UserError(f"{path} is corrupt (its checksum does not match).")
    return unflatten_dict(arrays, sep="/"), metadata


def restore_tree(template: PyTree, stored: dict[str, PyTree], path: Path) -> PyTree:
    """Puts stored arrays into a tree's structure. Flax alone would accept a wrong shape.

    Args:
        template: The expected structure and shapes.
        stored: Nested dictionaries of arrays, as `load_arrays` returns them.
        path: Their file, for the error message.

    Returns:
        A tree with the structure of `template` and the values of `stored`.
    """
    expected, actual = _flatten_tree(template), _flatten_tree(stored)
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) is empty_node:
            actual[name] = empty_node
        elif (
            name not in expected
            or name not in actual
            or np.shape(expected[name]) != actual[name].shape
        ):
            raise UserError(f"{path} does not match this config's networks, first at {name}.")
    return flax.serialization.from_state_dict(template, unflatten_dict(actual, sep="/"))
