"""Protects the paths that a user names for output: only an unchanged earlier output is replaced.

A header cannot show that nobody has edited a table since, so the cache keeps a marker for the
content of each output.
"""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import cache
from ssl_cotrain.storage.atomic import PARTIAL_SUFFIX, is_stream
from ssl_cotrain.storage.hashing import compute_digest


def _list_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.endswith(PARTIAL_SUFFIX))


def _compute_content_digest(path: Path) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    entries = [
        (entry.name, None if entry.is_symlink() else _compute_content_digest(entry))
        for entry in (_list_entries(path) if path.is_dir() else [])
    ]
    return compute_digest(entries)


def _get_marker_name(path: Path, command: str) -> str:
    return f"output-{compute_digest(command, _compute_content_digest(path))}"


def record_output(path: Path, command: str) -> None:
    """Remembers that `command` wrote the present content of the file or directory `path`."""
    if not is_stream(path):
        # With a read-only cache, the output stands and is merely not replaced later.
        with contextlib.suppress(UserError, OSError):
            cache.load_or_create_array(_get_marker_name(path, command), 1, lambda: [np.zeros(1)])


def check_output_path(path: Path, command: str, *, is_directory: bool = False) -> None:
    """Raises a `UserError` if writing to `path` would lose anything.

    Args:
        path: The value of `--out`. It may be absent, empty, a stream, or an unchanged output.
        command: The writer, as given to `record_output`.
        is_directory: Whether the output is a directory.
    """
    try:
        if not path.exists() or (is_stream(path) and not is_directory):
            return
        if path.is_dir() != is_directory:
            expected = "a directory" if is_directory else "a file"
            raise UserError(f"--out must name {expected}, but {path} is not one.")
        if not (_list_entries(path) if is_directory else path.stat().st_size):
            return
        if cache.get_entry_path(f"{_get_marker_name(path, command)}.npy").exists():
            return
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    raise UserError(
        f"{path} exists, and is not known to be an unchanged output of `{command}`. "
        "Choose another --out, or delete it."
    )


@contextlib.contextmanager
def replace_directory(directory: Path, command: str) -> Iterator[Path]:
    """Yields an empty directory, whose entries replace those of `directory` if the block succeeds.

    `directory` itself stays, as it may be a mount point or a shell's working directory.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", directory) as temporary:
            yield Path(temporary)
            check_output_path(directory, command, is_directory=True)
            for entry in _list_entries(directory):
                shutil.rmtree(entry)
            for entry in _list_entries(Path(temporary)):
                entry.rename(directory / entry.name)
    except OSError as error:
        raise UserError(f"Cannot write {directory}: {error.strerror or error}.") from error
