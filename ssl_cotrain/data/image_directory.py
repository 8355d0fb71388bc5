"""Finds the images under a directory, and accounts for every other entry."""

import collections
import os
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.data.image_decoding import DECODE_ERRORS, read_header
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.storage.workdir import CHECKPOINT_FILE, CONFIG_FILE

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg"}
    | {".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
_UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jxl", ".nef", ".orf", ".psd", ".raf", ".svg"}
)
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"})
_MAX_SUFFIX_LENGTH = 8

# Why an entry is ignored. Each completes "Ignored N ...".
HIDDEN_ENTRIES = "hidden or system entries and workdirs"
OTHER_FILES = "files that are not images"
UNSUPPORTED_IMAGES = "images in unsupported formats (convert them to JPEG, PNG or TIFF)"
BROKEN_LINKS = "broken or circular links"

IgnoredEntries = dict[str, list[str]]  # Relative paths, or the names of arrays, by reason.


class DirectoryScan(NamedTuple):
    """The sorted relative paths of a directory's images, and everything else in it."""

    images: list[str]
    ignored: IgnoredEntries


def get_suffix(name: str) -> str:
    """Returns a file name's extension in lower case, with its dot."""
    return os.path.splitext(name)[1].lower()


def is_image_file(path: str) -> bool:
    """Decides by the extension, or by the content where there is none, as in `scan` or `scan.001`."""
    suffix = get_suffix(path)
    if suffix[1:2].isalpha() and suffix[1:].isalnum() and len(suffix) <= _MAX_SUFFIX_LENGTH:
        return suffix in IMAGE_SUFFIXES
    try:
        read_header(Path(path))
    except DECODE_ERRORS:
        return False
    return True


def _is_workdir(path: str) -> bool:
    has_config, *has_own_file = (
        os.path.exists(os.path.join(path, name)) for name in (CONFIG_FILE, ".lock", CHECKPOINT_FILE)
    )
    return has_config and any(has_own_file)


def _find_ignore_reason(entry: os.DirEntry[str], ancestors: frozenset[str]) -> str | None:
    if entry.name.startswith(".") or entry.name in _SYSTEM_NAMES:
        return HIDDEN_ENTRIES
    if entry.is_symlink() and not os.path.exists(entry.path):
        # A link named like an image is an unreadable image, so that its label is not dropped.
        return None if get_suffix(entry.name) in IMAGE_SUFFIXES else BROKEN_LINKS
    if entry.is_dir():
        if os.path.realpath(entry.path) in ancestors:
            return BROKEN_LINKS
        return HIDDEN_ENTRIES if _is_workdir(entry.path) else None
    if entry.is_file() and is_image_file(entry.path):
        return None
    return UNSUPPORTED_IMAGES if get_suffix(entry.name) in _UNSUPPORTED_SUFFIXES else OTHER_FILES


def scan_directory(directory: Path) -> DirectoryScan:
    """Lists a directory recursively, following links. Raises a `UserError` if it has no image."""
    images, ignored = [], collections.defaultdict(list)
    absolute = directory.absolute()
    pending = [(str(directory), "", frozenset(map(os.path.realpath, absolute.parents)))]
    try:
        while pending:
            path, prefix, ancestors = pending.pop()
            ancestors |= {os.path.realpath(path)}
            with os.scandir(path) as entries:
                for entry in entries:
                    if reason := _find_ignore_reason(entry, ancestors):
                        ignored[reason].append(prefix + entry.name)
                    elif os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                        pending.append((entry.path, f"{prefix}{entry.name}/", ancestors))
                    else:
                        images.append(prefix + entry.name)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    scan = DirectoryScan(sorted(images), {key: sorted(ignored[key]) for key in sorted(ignored)})
    if not images:
        raise UserError(" ".join([f"{directory} holds no images.", *format_ignored(scan.ignored)]))
    return scan


def format_ignored(ignored: IgnoredEntries) -> list[str]:
    """Returns one sentence for each reason, with the count and the first names."""
    return [
        f"Ignored {len(names)} {reason}: {format_truncated_list(names)}."
        for reason, names in ignored.items()
        if names
    ]
