"""Arrays that can be recomputed, kept on disk under a size cap and read by memory map."""

import contextlib
import logging
import os
import re
import time
import weakref
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import platformdirs

from ssl_cotrain.errors import UserError
from ssl_cotrain.storage.atomic import PARTIAL_SUFFIX, atomic_write
from ssl_cotrain.storage.hashing import compute_digest

log = logging.getLogger(__name__)

_DEFAULT_SIZE_GB = 20
_CHECKSUM_BYTES = 4  # A CRC-32 of the rest follows the content of each array file.
_READ_BYTES = 2**20
# The directory may hold the user's files too. Only names that end in one of our digests are ours.
_ENTRY_PATTERN = re.compile(r"[\w.-]+-[0-9a-f]{20}\.(npy|safetensors)")
_ABANDONED_PARTIAL_SECONDS = 24 * 3600

# The memory maps that arrays of this process still refer to, with their files.
_paths_in_use: weakref.WeakKeyDictionary[object, Path] = weakref.WeakKeyDictionary()


def get_cache_directory() -> Path:
    """Returns `SSL_COTRAIN_CACHE`, or else the platform's cache directory for this package."""
    return Path(os.environ.get("SSL_COTRAIN_CACHE") or platformdirs.user_cache_dir("ssl_cotrain"))


def get_entry_path(name: str) -> Path:
    """Returns the path of an entry. To be evicted, its stem must end in `-` and a digest."""
    return get_cache_directory() / "data" / name


def _has_valid_checksum(path: Path) -> bool:
    checksum, remaining = 0, path.stat().st_size - _CHECKSUM_BYTES
    with path.open("rb") as file:
        while remaining > 0 and (block := file.read(min(remaining, _READ_BYTES))):
            checksum, remaining = zlib.crc32(block, checksum), remaining - len(block)
        return file.read() == checksum.to_bytes(_CHECKSUM_BYTES)


def _map_entry(path: Path) -> np.ndarray:
    array = np.load(path, mmap_mode="r")
    _paths_in_use[array.base] = path
    return np.asarray(array)


def read_entry(path: Path) -> np.ndarray | None:
    """Returns the entry's array, or None if it is absent or corrupt."""
    if not path.exists():
        return None
    with contextlib.suppress(OSError, ValueError, EOFError):
        if _has_valid_checksum(path):
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                os.utime(path)
            return _map_entry(path)
    log.warning("The cache entry %s is corrupt, and will be recomputed.", path)
    return None


def _get_max_bytes() -> float:
    value = os.environ.get("SSL_COTRAIN_CACHE_GB", _DEFAULT_SIZE_GB)
    try:
        return float(value) * 2**30
    except ValueError as error:
        raise UserError(f"SSL_COTRAIN_CACHE_GB must be a number, got {value!r}.") from error


def evict_entries(keep: Path) -> None:
    """Deletes the least recently used entries, other than `keep` and those in use, to fit the cap."""
    max_bytes, entries = _get_max_bytes(), []
    for path in keep.parent.iterdir():
        with contextlib.suppress(OSError):  # Another process may be evicting too.
            if _ENTRY_PATTERN.fullmatch(path.name):
                entries.append((path.lstat(), path))
            elif path.name.endswith(PARTIAL_SUFFIX):
                age = time.time() - path.lstat().st_mtime
                if age > _ABANDONED_PARTIAL_SECONDS:
                    path.unlink()
    total_bytes = sum(status.st_size for status, _ in entries)
    protected = {keep, *_paths_in_use.values()}
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
        if total_bytes > max_bytes and path not in protected:
            with contextlib.suppress(OSError):  # Windows cannot delete a file that is mapped.
                path.unlink()
                total_bytes -= status.st_size


def _write_entry(path: Path, row_count: int, chunks: Iterable[np.ndarray]) -> None:
    with atomic_write(path) as temporary, temporary.open("wb+") as file:
        for chunk in chunks:
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(chunk))
                header["shape"] = (row_count, *chunk.shape[1:])
                np.lib.format.write_array_header_1_0(file, header)
                file.seek(0)
                checksum = zlib.crc32(file.read())
            content = chunk.tobytes()
            checksum = zlib.crc32(content, checksum)
            file.write(content)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES))


def load_or_create_array(
    name: str, row_count: int, make_chunks: Callable[[], Iterable[np.ndarray]]
) -> np.ndarray:
    """Returns a cached array, and creates it first if it is absent or corrupt.

    Args:
        name: Identifies the content.
        row_count: The length of the array; at least 1.
        make_chunks: Yields the rows, in chunks that fit in memory.

    Returns:
        A read-only memory map.
    """
    is_entry_name = _ENTRY_PATTERN.fullmatch(f"{name}.npy")
    path = get_entry_path(f"{name}.npy" if is_entry_name else f"{name}-{compute_digest(name)}.npy")
    if (array := read_entry(path)) is not None:
        return array
    try:
        _write_entry(path, row_count, make_chunks())
    except UserError:
        # Windows cannot replace an entry that another process has just written and mapped.
        if (array := read_entry(path)) is None:
            raise
    array = _map_entry(path)
    evict_entries(path)
    return array
