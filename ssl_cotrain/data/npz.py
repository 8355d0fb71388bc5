"""Lists the arrays of an `.npz` or `.npy` file, by the keys under which they are published."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ssl_cotrain.data.image_io import ImageArray, compute_files_key, iterate_slices
from ssl_cotrain.data.layout import HELD_OUT_SPLITS, POOL, TRAIN, parse_split_name
from ssl_cotrain.data.listing import Listing, SourceListing, list_rows
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.storage import cache, limits
from ssl_cotrain.storage.hashing import compute_digest

UNUSED_ARRAYS = "arrays that are not a split's images or labels"

_IMAGES, _LABELS = "images", "labels"
_ROLE_PATTERNS = {
    _LABELS: "y|labels?|targets?|lbls?",
    _IMAGES: "x|images?|imgs?|data|inputs?|features?|feats?|embeddings?|vectors?",
}
_MIN_LIMITED_BYTES = 2**30  # Smaller archives may have any compression ratio.
_MAX_LISTED_KEYS = 20


def _parse_key(key: str) -> tuple[str, str] | None:
    """Returns the split and the role for a key such as `x_train`, `val_labels` or `testX`."""
    compact = re.sub(r"[\W_]", "", key.lower())
    for role, pattern in _ROLE_PATTERNS.items():
        match = re.fullmatch(f"(?:{pattern})(.*)|(.*?)(?:{pattern})", compact)
        if match and not (rest := match[1] or match[2]):
            return TRAIN, role
        # A number makes it one of several batches or folds, which are not combined.
        if match and rest.isalpha() and (split := parse_split_name(rest)):
            return split, role
    split = parse_split_name(compact) if compact.isalpha() else None
    return (split, _IMAGES) if split else None


def _assign_keys(path: Path, keys: list[str]) -> dict[tuple[str, str], str]:
    if keys == ["arr_0"]:
        return {(TRAIN, _IMAGES): keys[0]}
    # Beside `x_train` and `y_train`, a bare `labels` or `features` is something else.
    explicit_keys = [
        key for key in keys if not re.fullmatch("|".join(_ROLE_PATTERNS.values()), key.lower())
    ]
    explicit_roles = set(map(_parse_key, explicit_keys))
    assigned: dict[tuple[str, str], str] = {}
    for key in keys:
        role = _parse_key(key)
        is_shadowed = key not in explicit_keys and role in explicit_roles
        if role and not is_shadowed and assigned.setdefault(role, key) != key:
            raise UserError(
                f"{path} has both {assigned[role]} and {key} as the {' '.join(role)}. Keep one."
            )
    if not any(role == _IMAGES for _, role in assigned):
        raise UserError(
            f"{path} has no x_train array. It holds: {format_truncated_list(keys, _MAX_LISTED_KEYS)}."
        )
    return assigned


def _read_member(archive: zipfile.ZipFile, key: str, is_cached: bool = True) -> ImageArray:
    """Unpacks one array into the cache, a chunk at a time, so that it need not fit in memory."""
    info, path = archive.getinfo(f"{key}.npy"), Path(str(archive.filename))
    name = f"{key} in {path}"
    with archive.open(info) as file:
        version = np.lib.format.read_magic(file)
        readers = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = readers[version > (1, 0)](file)
        if dtype.hasobject:
            raise ValueError(f"{key} holds Python objects, which are never unpickled")
        if math.prod(shape) * dtype.itemsize > info.file_size:
            raise ValueError(f"{key} is shorter than its header says")
        if not (is_cached and shape and all(shape)):
            file.seek(0)
            return ImageArray(np.lib.format.read_array(file), name)
        shape = shape[::-1] if is_fortran else shape
        row_bytes = math.prod(shape[1:]) * dtype.itemsize

        def make_chunks() -> Iterator[np.ndarray]:
            for rows in iterate_slices(shape[0], row_bytes):
                count = rows.stop - rows.start
                yield np.frombuffer(file.read(count * row_bytes), dtype).reshape(count, *shape[1:])

        cache_key = compute_digest(compute_files_key([path]), key, info.CRC)
        values = cache.load_or_create_array(f"npz-{cache_key}", shape[0], make_chunks)
    return ImageArray(values.T if is_fortran else values, name, cache_key)


def _append_pool(train: Listing, pool: ImageArray) -> Listing:
    labeled = train.content
    assert isinstance(labeled, ImageArray)
    parts = labeled.images, pool.images
    if len({(part.shape[1:], part.dtype.kind) for part in parts}) > 1:
        found = " and ".join(f"{part.dtype} {part.shape[1:]}" for part in parts)
        raise UserError(f"{labeled.name} and {pool.name} must have equal rows, got {found}.")

    def make_chunks() -> Iterator[np.ndarray]:
        for part in parts:
            for rows in iterate_slices(len(part), part[0].nbytes):
                yield part[rows].astype(np.result_type(*parts))

    key, count = compute_digest(labeled.key, pool.key), sum(map(len, parts))
    values = cache.load_or_create_array(f"npz-{key}", count, make_chunks)
    class_names = np.concatenate([train.class_names, np.full(len(pool.images), None)])
    return Listing(ImageArray(values, labeled.name, key), np.arange(count), class_names)


def _list_archive(path: Path, archive: zipfile.ZipFile) -> SourceListing:
    size = sum(info.file_size for info in archive.infolist())
    max_size = min(
        limits.NPZ_BYTES, max(_MIN_LIMITED_BYTES, limits.NPZ_EXPANSION * path.stat().st_size)
    )
    limits.check_limit(f"The unpacked size of {path} in bytes", size, max_size)
    names = sorted(archive.namelist())
    assigned = _assign_keys(path, [name[:-4] for name in names if name.endswith(".npy")])
    splits, used_keys = {}, set()
    for split in (TRAIN, *HELD_OUT_SPLITS):
        if images_key := assigned.get((split, _IMAGES)):
            labels_key = assigned.get((split, _LABELS))
            labels = (
                _read_member(archive, labels_key, is_cached=False).values if labels_key else None
            )
            splits[split] = list_rows(
                _read_member(archive, images_key), labels, f"{labels_key} in {path}"
            )
            used_keys |= {images_key, labels_key}
    if pool_key := assigned.get((POOL, _IMAGES)):
        pool = _read_member(archive, pool_key)
        splits[TRAIN] = _append_pool(splits[TRAIN], pool) if TRAIN in splits else list_rows(pool)
        used_keys.add(pool_key)
    unused_keys = [key for name in names if (key := name.removesuffix(".npy")) not in used_keys]
    return SourceListing(splits, {UNUSED_ARRAYS: unused_keys} if unused_keys else {})


def list_array_file(path: Path) -> SourceListing:
    """Lists an `.npz` file, or an `.npy` file, which holds unlabelled training images."""
    suffix = ".npy" if path.suffix.lower() == ".npy" else ".npz"
    try:
        if suffix == ".npy":
            content = ImageArray(
                np.lib.format.open_memmap(path, "r"), str(path), compute_files_key([path])
            )
            return SourceListing({TRAIN: list_rows(content)}, {})
        with zipfile.ZipFile(path) as archive:
            return _list_archive(path, archive)
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is not a readable {suffix} file: {error}.") from error
