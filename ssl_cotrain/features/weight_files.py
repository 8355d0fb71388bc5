"""Reads PyTorch weights from memory-mapped safetensors files into Flax variables."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import flax.traverse_util
import jax
import numpy as np
import safetensors

from ssl_cotrain.array_types import PyTree
from ssl_cotrain.errors import UserError
from ssl_cotrain.features.model_files import ModelFiles
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.storage import cache
from ssl_cotrain.storage.atomic import read_json
from ssl_cotrain.storage.checkpoint import restore_tree
from ssl_cotrain.storage.hashing import compute_digest

_WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
_DIGEST_LENGTH = len(compute_digest())
_HASHED_BLOCK_BYTES = 2**20

_UNUSED_TENSOR = re.compile(
    r"^(classifier|fc|pooler|vit\.pooler)\.|^logit_|mask_token|num_batches_tracked"
    r"|position_ids|token_embedding"
)
_TEXT_PREFIX = "text_model."
# From PyTorch's names to ours, applied in order.
_RENAMES = (
    (r"^(vit|dinov2|dinov2_with_registers|vision_model|text_model)\.", ""),
    (r"^embeddings\.cls_token", "token"),
    (r"^embeddings\.register_tokens", "registers"),
    (r"^embeddings\.position_embedding(s|\.weight)", "positions"),
    (r"^embeddings\.patch_embedding(s\.projection)?", "patches"),
    (r"^(layernorm|post_layernorm|final_layer_norm)\.", "norm."),
    (r"^encoder\.layers?\.(\d+)\.", r"block\1/"),
    (r"^head\.(?!weight|bias)", "head/"),
    (r"attention\.in_proj_", "qkv."),
    (r"attention\.attention\.", ""),
    (r"self_attn\.q_proj", "query"),
    (r"self_attn\.k_proj", "key"),
    (r"self_attn\.v_proj", "value"),
    (r"attention\.output\.dense|(self_attn|attention)\.out_proj", "out"),
    (r"intermediate\.dense|mlp\.fc1|mlp\.weights_in", "fc1"),
    (r"output\.dense|mlp\.fc2|mlp\.weights_out", "fc2"),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"/layernorm\.", "/norm."),
    (r"layer_scale(\d)\.lambda1", r"scale\1"),
    (r"^(layer\d\.\d+)\.", r"\1/"),
    (r"\.(running_)?(weight|bias|mean|var)$", r"/\2"),
)


def fetch_weight_files(files: ModelFiles, other_file_names: Sequence[str] = ()) -> tuple[Path, ...]:
    """Downloads a model's weights if they are not on disk.

    Args:
        files: The model.
        other_file_names: Fetched with the weights, so that the announced size includes them.

    Returns:
        The one safetensors file, or the shards.
    """
    directory = files.directory
    files.fetch_files([_WEIGHTS_FILE, *other_file_names])
    if (directory / _WEIGHTS_FILE).exists():
        return (directory / _WEIGHTS_FILE,)
    files.fetch_files([_SHARD_INDEX_FILE])
    if not (directory / _SHARD_INDEX_FILE).exists():
        raise UserError(
            f"{files.repo_id or directory} has no {_WEIGHTS_FILE}. Other formats are not read, "
            "because loading a pickle can run code."
        )
    shard_names = sorted(set(read_json(directory / _SHARD_INDEX_FILE)["weight_map"].values()))
    files.fetch_files(shard_names)
    return tuple(directory / name for name in shard_names)


@contextlib.contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is corrupt or missing ({error}).") from error


def compute_file_digest(paths: Sequence[Path], *parts: object) -> str:
    """Hashes files once, and then reads the result from the cache until one of them changes.

    Args:
        paths: The files.
        *parts: Values with a stable `repr`.

    Returns:
        `compute_digest(*contents, *parts)`, without holding a file in memory.
    """

    @functools.cache
    def hash_files() -> list[np.ndarray]:
        sha = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                while block := file.read(_HASHED_BLOCK_BYTES):
                    sha.update(block)
        sha.update("".join(map(repr, parts)).encode())
        return [np.frombuffer(sha.hexdigest()[:_DIGEST_LENGTH].encode(), np.uint8)]

    with _translate_read_errors(paths[0].parent):
        versions = [
            (str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path in paths
            for stat in [path.stat()]
        ]
        entry_name = f"digest-{compute_digest(versions, parts)}"
        try:
            digest = cache.load_or_create_array(entry_name, _DIGEST_LENGTH, hash_files)
        except UserError:  # A read-only cache still serves its features.
            (digest,) = hash_files()
    return digest.tobytes().decode()


def list_tensors(paths: Sequence[Path]) -> dict[str, Path]:
    """Returns the file that holds each tensor. Only the headers are read."""
    tensor_paths: dict[str, Path] = {}
    for path in paths:
        with _translate_read_errors(path), safetensors.safe_open(path, "numpy") as file:
            tensor_paths |= dict.fromkeys(file.keys(), path)
    return tensor_paths


def read_rows(path: Path, name: str, indices: np.ndarray) -> np.ndarray:
    """Returns float32 `tensor[indices]` of a matrix, and reads no other row."""
    unique_indices, inverse = np.unique(indices, return_inverse=True)
    with _translate_read_errors(path), safetensors.safe_open(path, "numpy") as file:
        matrix = file.get_slice(name)
        rows = np.concatenate([matrix[index : index + 1] for index in unique_indices.tolist()])
    return rows.astype(np.float32)[inverse.reshape(indices.shape)]


def _convert_tensor(name: str, tensor: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a PyTorch tensor in Flax's layout, by its path among a module's variables."""
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    if name.endswith("/weight"):
        name = name.removesuffix("weight") + ("scale" if tensor.ndim == 1 else "kernel")
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        tensor = tensor.reshape(-1, tensor.shape[-1]) if name == "patches/kernel" else tensor
    name = ("batch_stats/" if name.endswith(("/mean", "/var")) else "params/") + name
    if "/qkv/" not in name:
        return {name: tensor}
    names = [name.replace("qkv", projection) for projection in ("query", "key", "value")]
    return dict(zip(names, np.split(tensor, len(names), axis=-1), strict=True))


def read_variables(
    paths: Sequence[Path], init_variables: Callable[[], PyTree], *, text_tower: bool = False
) -> Variables:
    """Reads one network, and checks every name and shape.

    Args:
        paths: From `fetch_weight_files`.
        init_variables: Initializes the network. It is only traced.
        text_tower: Whether to read the text tower in place of the image network.

    Returns:
        The variables, as float32 arrays on the host.
    """
    arrays = {}
    for name, path in list_tensors(paths).items():
        if name.startswith(_TEXT_PREFIX) != text_tower or _UNUSED_TENSOR.search(name):
            continue
        # Closing the file after each tensor releases its mapped pages.
        with _translate_read_errors(path), safetensors.safe_open(path, "numpy") as file:
            for key, array in _convert_tensor(name, file.get_tensor(name)).items():
                arrays[key] = np.ascontiguousarray(array, np.float32)
    stored = flax.traverse_util.unflatten_dict(arrays, sep="/")
    return restore_tree(jax.eval_shape(init_variables), stored, paths[0].parent)
