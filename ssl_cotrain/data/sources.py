"""Lists what a `DATA` argument holds: a directory, arrays, TensorFlow Datasets or the digits."""

import collections
import importlib.metadata
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.data import tfds
from ssl_cotrain.data.class_names import ClassIndex
from ssl_cotrain.data.image_directory import OTHER_FILES, DirectoryScan, scan_directory
from ssl_cotrain.data.image_io import ImageArray
from ssl_cotrain.data.label_table import (
    Entry,
    build_id_resolver,
    match_entries,
    read_table,
    resolve_relative_to_table,
)
from ssl_cotrain.data.layout import TEST, TRAIN, Placement, resolve_layout
from ssl_cotrain.data.listing import SourceListing, SplitListings, list_images, list_rows
from ssl_cotrain.data.npz import list_array_file
from ssl_cotrain.data.table_columns import MissingColumnsError
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import cache

DIGITS = "digits"
_DIGITS_FILE = "sklearn/datasets/data/digits.csv.gz"
_DIGITS_COUNT, _DIGITS_TEST_COUNT, _DIGITS_SIDE, _DIGITS_WHITE = 1797, 450, 8, 16
# Hugging Face and Roboflow keep the labels in tables with these names, beside the images.
_METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def _list_digits() -> SplitListings:
    """The UCI digits of Alpaydin and Kaynak, as scikit-learn ships them, in a fixed split."""

    def make_chunks() -> Iterator[np.ndarray]:
        # This is the file that `load_digits` reads, without the slow import of scikit-learn.
        path = importlib.metadata.distribution("scikit-learn").locate_file(_DIGITS_FILE)
        rows = np.loadtxt(str(path), delimiter=",")
        pixels, labels = rows[:, :-1], rows[:, -1]
        table = np.column_stack([np.round(pixels * 255 / _DIGITS_WHITE), labels]).astype(np.uint8)
        yield table[np.random.RandomState(0).permutation(len(table))]

    table = cache.load_or_create_array(DIGITS, _DIGITS_COUNT, make_chunks)
    splits = {TRAIN: table[:-_DIGITS_TEST_COUNT], TEST: table[-_DIGITS_TEST_COUNT:]}
    shape = (-1, _DIGITS_SIDE, _DIGITS_SIDE)
    return {
        split: list_rows(ImageArray(rows[:, :-1].reshape(shape), DIGITS), rows[:, -1])
        for split, rows in splits.items()
    }


def resolve_source_path(source: str) -> str:
    """Returns the same source, named so that it can be found from another working directory."""
    if source == DIGITS or source.startswith(tfds.PREFIX):
        return source
    return os.path.abspath(os.path.expanduser(source))


def get_source_directory(source: str) -> Path | None:
    """Returns the directory that `source` names, or None if it is another kind of source."""
    path = Path(source).expanduser()
    return (
        path if source != DIGITS and not source.startswith(tfds.PREFIX) and path.is_dir() else None
    )


def is_source_missing(source: str) -> bool:
    """Returns whether `source` is a path that does not exist."""
    is_path = source != DIGITS and not source.startswith(tfds.PREFIX)
    return is_path and not Path(source).expanduser().exists()


def list_array_source(source: str) -> SourceListing:
    """Lists any source that is not a directory."""
    if source == DIGITS:
        return SourceListing(_list_digits(), {})
    if source.startswith(tfds.PREFIX):
        return tfds.list_splits(source)
    if is_source_missing(source):
        raise UserError(
            f"{source} does not exist. DATA is a directory, an .npz or .npy file, tfds:NAME or digits."
        )
    return list_array_file(Path(source).expanduser())


class ImageDirectory(NamedTuple):
    """A scanned directory, with the entries of its own metadata tables by image index."""

    path: Path
    scan: DirectoryScan
    metadata: dict[int, Entry]

    def _has_labels_beyond_directories(self, placements: list[Placement]) -> bool:
        """Metadata that only repeats the class directories, perhaps as numbers, adds nothing."""
        labels = collections.defaultdict(set)
        for index, entry in self.metadata.items():
            labels[placements[index].class_name].add(entry.label)
        return bool(labels) and (
            None in labels or len(labels) < 2 or max(map(len, labels.values())) > 1
        )

    def assign_images(self, classes: ClassIndex, *, is_strict: bool) -> list[Placement]:
        """Returns each image's split and its own label, from metadata or else from its directory."""
        placements = resolve_layout(self.path, self.scan.images, classes, is_strict=False)
        if self._has_labels_beyond_directories(placements):
            entries = map(self.metadata.get, range(len(placements)))
            return [
                Placement((entry.split or split) if split == TRAIN else split, entry.label)
                if entry
                else Placement(split)
                for (split, _), entry in zip(placements, entries, strict=True)
            ]
        if is_strict:
            return resolve_layout(self.path, self.scan.images, classes, is_strict=True)
        return placements

    def list_splits(self, placements: list[Placement]) -> SourceListing:
        """Groups the images by the split of their placement."""
        members: dict[str, dict[str, str | None]] = collections.defaultdict(dict)
        for name, placement in zip(self.scan.images, placements, strict=True):
            members[placement.split][name] = placement.class_name
        splits = {
            split: list_images(
                [self.path / name for name in labels], list(labels), list(labels.values())
            )
            for split, labels in members.items()
        }
        return SourceListing(splits, self.scan.ignored)


def open_directory(path: Path, *, is_strict: bool = True) -> ImageDirectory:
    """Scans a directory, and reads its metadata tables. Unless `is_strict`, bad ones are ignored."""
    scan = scan_directory(path)
    other_files = list(scan.ignored.get(OTHER_FILES, ()))
    table_names = [name for name in other_files if posixpath.basename(name) in _METADATA_NAMES]
    find = build_id_resolver(scan.images if table_names else (), path.name)
    metadata: dict[int, Entry] = {}
    for name in table_names:
        try:
            table = read_table(path / name)
            metadata |= match_entries(
                table, resolve_relative_to_table(find, table.path, path), scan.images
            )
            other_files.remove(name)
        except UserError as error:
            if is_strict and not isinstance(error, MissingColumnsError):  # It may hold captions.
                raise
    return ImageDirectory(
        path, scan._replace(ignored=scan.ignored | {OTHER_FILES: other_files}), metadata
    )


def list_source(source: str) -> SplitListings:
    """Lists a source by its own labels, without any table or list of classes."""
    if path := get_source_directory(source):
        directory = open_directory(path, is_strict=False)
        return directory.list_splits(directory.assign_images(ClassIndex(), is_strict=False)).splits
    return list_array_source(source).splits
