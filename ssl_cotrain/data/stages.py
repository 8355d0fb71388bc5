"""A run's sources. Each `--from` that names new data adds a stage to those of its source run."""

import dataclasses
import enum
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import Json
from ssl_cotrain.data import sources, tfds
from ssl_cotrain.data.class_names import ClassIndex, is_missing_value
from ssl_cotrain.data.image_directory import IgnoredEntries
from ssl_cotrain.data.label_table import (
    LabelTable,
    build_id_resolver,
    resolve_entries,
    resolve_relative_to_table,
)
from ssl_cotrain.data.layout import TEST, TRAIN, VALIDATION, Placement
from ssl_cotrain.data.listing import Listing, SourceListing, SplitListings, is_labeled
from ssl_cotrain.data.splits import BenchmarkSplit
from ssl_cotrain.errors import UserError

UNUSED_HELD_OUT = "held-out images that --test replaces or does not select"


class Layout(enum.StrEnum):
    """What the subdirectories of a source mean. The values are stored."""

    CLASSES = "classes"  # Splits and classes.
    SPLITS = "splits"  # Only splits. Tables label the training images.
    FLAT = "flat"  # Nothing.


class Stage(NamedTuple):
    """What is needed to list one source again.

    Attributes:
        source: The value of `data.source`, as an absolute path if it is one.
        test: The value of `data.test`, likewise.
        layout: How a directory is read.
        benchmark: Which of the source's labels are hidden.
        prefix: What its ids start with, so that they differ from those of earlier stages.
        has_class_list: Whether `--classes` settled its names.
    """

    source: str
    test: str = ""
    layout: Layout = Layout.CLASSES
    benchmark: BenchmarkSplit = BenchmarkSplit()
    prefix: str = ""
    has_class_list: bool = False


class ListedStage(NamedTuple):
    """A stage with its images. With `stage.test`, the `test` split comes from there."""

    stage: Stage
    splits: SplitListings
    ignored: IgnoredEntries


# The stored key of each field of `BenchmarkSplit` other than the seed. They are the config's keys.
BENCHMARK_KEYS = {
    "num_labels": "num_labels",
    "paper_labels": "paper_labels",
    "limit": "limit",
    "balanced": "balanced",
    "validation_size": "validation",
    "pool_imbalance": "pool_imbalance",
    "num_labeled_classes": "labelled_classes",
    "label_noise": "label_noise",
}


def serialize_stage(stage: Stage) -> Json:
    """Returns an entry of `stages` in `config.json`."""
    values = dataclasses.asdict(stage.benchmark)
    data = {key: values[field] for field, key in BENCHMARK_KEYS.items()}
    return {
        "data": {"source": stage.source, "test": stage.test, **data},
        "seed": stage.benchmark.seed,
        "layout": stage.layout.value,
        "prefix": stage.prefix,
        "has_class_list": stage.has_class_list,
    }


def deserialize_stage(stored: Json) -> Stage:
    """Reads an entry of `stages` in `config.json`, of any format version."""
    data = stored["data"]
    values = {field: data[key] for field, key in BENCHMARK_KEYS.items() if key in data}
    return Stage(
        sources.resolve_source_path(data["source"]),
        data["test"] and sources.resolve_source_path(data["test"]),
        Layout.FLAT if stored.get("flat") else Layout(stored.get("layout", Layout.CLASSES)),
        BenchmarkSplit(stored["seed"], **values),
        stored.get("prefix", ""),
        stored.get("has_class_list", False),
    )


def _extend_classes(classes: ClassIndex, names: Sequence[object]) -> ClassIndex:
    if classes.is_complete:
        return classes
    labels = (str(name) for name in dict.fromkeys(names) if name is not None)
    return ClassIndex([*classes.classes, *(name for name in labels if not is_missing_value(name))])


def _list_table_labels(tables: Sequence[LabelTable]) -> list[str | None]:
    return [
        name
        for table in tables
        for entry in table.entries
        for name in (entry.label, entry.predicted)
    ]


def _keep_held_out_labels(placements: list[Placement], classes: ClassIndex) -> list[Placement]:
    """Drops the training images' own labels, and a held-out split's if none is a known class."""
    labeled_splits = {
        split for split, name in set(placements) if name and classes.find_class(name) is not None
    } - {TRAIN}
    return [p if p.split in labeled_splits else Placement(p.split) for p in placements]


def _choose_layout(
    directory: sources.ImageDirectory,
    tables: Sequence[LabelTable],
    classes: ClassIndex,
    follows_table: bool,
) -> Layout:
    if not tables and (not follows_table or directory.metadata):
        return Layout.CLASSES
    placements = directory.assign_images(classes, is_strict=False)
    images, splits = directory.scan.images, [placement.split for placement in placements]
    find = build_id_resolver(images, directory.path.name)
    matches = [
        (table, placements[index])
        for table in tables
        for index, _ in resolve_entries(
            table,
            resolve_relative_to_table(find, table.path, directory.path),
            images,
            splits,
            is_strict=False,
        )
    ]
    has_class_directories = any(
        split == TRAIN and name and classes.find_class(name) is not None
        for split, name in set(placements)
    )
    # A review table adds to the directories' labels, as does a table that only names pool images.
    replaces_directories = any(
        not table.is_review and placement.split == TRAIN and placement.class_name
        for table, placement in matches
    )
    if has_class_directories and not replaces_directories and (tables or classes.is_complete):
        return Layout.CLASSES
    has_held_out_labels = any(placement.split != TRAIN for _, placement in matches) or any(
        placement.class_name for placement in _keep_held_out_labels(placements, classes)
    )
    return Layout.SPLITS if has_held_out_labels and TRAIN in splits else Layout.FLAT


def _list_directory(
    directory: sources.ImageDirectory, layout: Layout, classes: ClassIndex
) -> SourceListing:
    if layout == Layout.FLAT:
        return directory.list_splits([Placement(TRAIN)] * len(directory.scan.images))
    placements = directory.assign_images(classes, is_strict=layout == Layout.CLASSES)
    if layout == Layout.SPLITS:
        placements = _keep_held_out_labels(placements, classes)
    return directory.list_splits(placements)


def _list_test_source(source: str, classes: ClassIndex) -> tuple[Listing, IgnoredEntries]:
    if path := sources.get_source_directory(source):
        directory = sources.open_directory(path)
        splits, ignored = directory.list_splits(directory.assign_images(classes, is_strict=False))
    else:
        splits, ignored = sources.list_array_source(source)
    test = splits.pop(next(split for split in (TEST, VALIDATION, TRAIN) if split in splits))
    ignored = ignored | {
        UNUSED_HELD_OUT: [str(i) for listing in splits.values() for i in listing.ids]
    }
    root = os.path.basename(source)
    return test, {reason: [f"{root}/{name}" for name in names] for reason, names in ignored.items()}


def list_stage(
    stage: Stage,
    classes: ClassIndex,
    tables: Sequence[LabelTable] | None = None,
    follows_table: bool = False,
) -> ListedStage:
    """Lists a stage's images.

    Args:
        stage: The source, and how to read it.
        classes: The classes that are known so far.
        tables: For a source that is read for the first time, this run's tables, from which its
            layout is chosen. With None, `stage.layout` holds.
        follows_table: Whether an earlier stage took its labels from tables.

    Returns:
        The stage with its layout, and its images.
    """
    classes = _extend_classes(classes, _list_table_labels(tables or ()))
    if path := sources.get_source_directory(stage.source):
        directory = sources.open_directory(
            path, is_strict=not tables and stage.layout == Layout.CLASSES
        )
        if tables is not None:
            stage = stage._replace(layout=_choose_layout(directory, tables, classes, follows_table))
        splits, ignored = _list_directory(directory, stage.layout, classes)
    else:
        splits, ignored = sources.list_array_source(stage.source)
    if TRAIN not in splits:
        raise UserError(f"{stage.source} has no training images (x_train, or a train split).")
    if stage.test:
        names = splits[TRAIN].class_names
        test, test_ignored = _list_test_source(
            stage.test, _extend_classes(classes, names[is_labeled(names)].tolist())
        )
        if TEST in splits:
            ignored = ignored | {UNUSED_HELD_OUT: list(map(str, splits[TEST].ids))}
        ignored = ignored | {
            key: ignored.get(key, []) + names for key, names in test_ignored.items()
        }
        splits = splits | {TEST: test}
    return ListedStage(stage, splits, ignored)


def prefix_ids(stage: Stage, ids: np.ndarray) -> np.ndarray:
    """Returns the ids that a stage's images have in a run."""
    return np.array([f"{stage.prefix}{i}" for i in ids], object) if stage.prefix else ids


def assign_prefix(listed: ListedStage, previous: Sequence[ListedStage]) -> ListedStage:
    """Returns a new stage with a prefix that keeps its ids apart from those of `previous`."""
    stage = listed.stage
    prefixes = {other.stage.source: other.stage.prefix for other in reversed(previous)}
    if stage.source in prefixes or "" not in prefixes.values():
        return listed._replace(stage=stage._replace(prefix=prefixes.get(stage.source, "")))
    used_ids = {f"{other.stage.prefix}{i}" for other in previous for i in other.splits[TRAIN].ids}
    root = os.path.basename(stage.source)
    while any(f"{root}/{image_id}" in used_ids for image_id in listed.splits[TRAIN].ids):
        root += "+"
    return listed._replace(stage=stage._replace(prefix=f"{root}/"))


def has_curated_classes(stage: Stage) -> bool:
    """Returns whether a source declares its classes, so that none can be a typing mistake."""
    return stage.source.startswith(tfds.PREFIX)
