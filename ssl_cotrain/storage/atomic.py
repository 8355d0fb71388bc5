"""A file is either whole or as it was before, whenever the process dies."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError

# Leftovers with this suffix are deleted, so no other program may use it.
PARTIAL_SUFFIX = ".ssl_cotrain.partial"
_MAX_PREFIX_LENGTH = 48  # Characters; keeps a temporary name within the usual 255 bytes.
_TOKEN_BYTES = 8
_DESCRIPTOR_PREFIXES = ("/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/")


@contextlib.contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path`, or a link's target, if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise UserError(f"Cannot write {path}: it exists and is not a regular file.")
    # A process id would not be unique on a file system that several hosts share.
    token = secrets.token_hex(_TOKEN_BYTES)
    temporary = target.with_name(f".{target.name[:_MAX_PREFIX_LENGTH]}.{token}{PARTIAL_SUFFIX}")
    try:
        with _report_write_errors(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    """Writes `text` atomically as UTF-8, with its line endings unchanged."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(_encode_text(text))


def is_stream(path: Path) -> bool:
    """Returns whether `path` is a pipe, a device or an open descriptor, which must not be read."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or path.as_posix().startswith(_DESCRIPTOR_PREFIXES)


def write_output(path: Path, content: str | bytes) -> None:
    """Writes to a path that the user chose: through a link or a stream, and else atomically."""
    encoded = _encode_text(content) if isinstance(content, str) else content
    if is_stream(path):
        with _report_write_errors(path), path.open("ab") as stream:
            stream.write(encoded)
    else:
        with atomic_write(path) as temporary:
            temporary.write_bytes(encoded)


def write_json(path: Path, value: Json) -> None:
    """Writes `value` atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Json:
    """Returns the content of a JSON file, or raises a `UserError` that names it."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
