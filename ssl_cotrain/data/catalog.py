"""All decoded images of a run's stages, and the labels that tables give them."""

import collections
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.data import sources
from ssl_cotrain.data.class_names import (
    MARKERS,
    SKIP_ANSWER,
    ClassIndex,
    check_rare_labels,
    get_class_key,
)
from ssl_cotrain.data.dataset import ImageSet
from ssl_cotrain.data.label_store import LabelRecord, LabelStore
from ssl_cotrain.data.label_table import (
    Entry,
    IdResolver,
    LabelTable,
    build_id_resolver,
    resolve_entries,
    resolve_relative_to_table,
)
from ssl_cotrain.data.layout import HELD_OUT_SPLITS, TEST, TRAIN, find_split_token
from ssl_cotrain.data.stages import Stage
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.storage.workdir import CONFIG_FILE

log = logging.getLogger(__name__)


class DecodedStage(NamedTuple):
    """A stage's images by split, and for each split which of them could be read."""

    stage: Stage
    splits: dict[str, ImageSet]
    is_readable: dict[str, np.ndarray]


class _Image(NamedTuple):
    """`name` is relative to `source`, which is empty for an image that only the store knows."""

    image_id: str
    digest: int | None  # None if it is unreadable.
    split: str = TRAIN
    source: str = ""
    name: str = ""


class _Match(NamedTuple):
    image_index: int
    entry: Entry
    table: LabelTable

    @property
    def location(self) -> str:
        return f"{self.table.path}, row {self.entry.line}"


def report_conflicts(labeled_images: Iterable[tuple[int, object, ClassName]]) -> None:
    """Logs the ids of equal images that have different labels, from `(digest, id, label)` triples."""
    ids_by_label: dict[int, dict[str, object]] = collections.defaultdict(dict)
    for digest, image_id, label in labeled_images:
        ids_by_label[digest].setdefault(str(label), image_id)
    conflicts = [
        " = ".join(f"{image_id} as {label!r}" for label, image_id in ids.items())
        for ids in ids_by_label.values()
        if len(ids) > 1
    ]
    if conflicts:
        log.warning(
            "%d images occur under more than one class: %s.",
            len(conflicts),
            format_truncated_list(conflicts, 20),
        )


class _Catalog:
    """The images that a table may name, each once."""

    def __init__(self, stages: Sequence[DecodedStage], current: Stage, store: LabelStore) -> None:
        images = []
        for stage, splits, is_readable in stages:
            for split, image_set in splits.items():
                source = stage.test if split == TEST and stage.test else stage.source
                # A row number means a training row.
                if split == TRAIN or sources.get_source_directory(source):
                    columns = image_set.ids.tolist(), image_set.digests.tolist(), is_readable[split]
                    images += [
                        _Image(
                            f"{stage.prefix}{name}",
                            digest if is_read else None,
                            split,
                            source,
                            str(name),
                        )
                        for name, digest, is_read in zip(*columns, strict=True)
                    ]
        self.current, self.store = current, store
        self.images = list(dict.fromkeys(images))
        self.num_present = len(self.images)
        self.images += [_Image(image.image_id, image.digest) for image in store.images]
        self.ids = [image.image_id for image in self.images]
        self.splits = [image.split for image in self.images]
        self._find_own = self._build_source_resolver(current.source)
        self._find_test = self._build_source_resolver(current.test)
        self._find_present = build_id_resolver(self.ids[: self.num_present])
        self._find_stored = build_id_resolver(self.ids[self.num_present :])

    def _build_source_resolver(self, source: str) -> IdResolver:
        indices = [i for i, image in enumerate(self.images) if source and image.source == source]
        find = build_id_resolver((self.images[i].name for i in indices), os.path.basename(source))
        return lambda name: [indices[position] for position in find(name)]

    @functools.cached_property
    def _present_indices(self) -> dict[str | int | None, int]:
        """Training images by id and by digest."""
        present = [
            (i, image)
            for i, image in enumerate(self.images)
            if image.source and image.split == TRAIN
        ]
        return {key: i for i, image in present for key in (image.image_id, image.digest)}

    def _find_in_source_run(self, name: str) -> list[int]:
        """Returns the image that had this id in the source run, under whatever name it has now."""
        indices = [self.num_present + position for position in self._find_stored(name)]
        if len(indices) != 1:
            return indices
        stored = self.images[indices[0]]
        index = self._present_indices.get(stored.image_id)
        if index is not None and self.images[index].digest != stored.digest:
            raise UserError(
                f"{stored.image_id} is no longer the image that the run of --from saw, so its row "
                "may mean either. Delete the row, or label the new image in a `file,label` table."
            )
        return [self._present_indices.get(stored.digest, indices[0]) if index is None else index]

    def _is_about_source_run(self, table: LabelTable) -> bool:
        """A review table has the source run's ids, unless `predict` wrote it for the new source."""
        if not (table.is_review and self.store.images):
            return False
        if not self.current.prefix or (table.path.parent / CONFIG_FILE).exists():
            return True
        names = [entry.file for entry in table.entries if entry.label is not None]
        matches = [self._find_own(name) for name in names]
        own = [self.images[indices[0]] for indices in matches if len(indices) == 1]
        if [image.name for image in own] != names:
            return True
        stored = {image.image_id: image.digest for image in self.store.images}
        if all(name in stored for name in names) and any(stored[i.name] != i.digest for i in own):
            raise UserError(
                f"The ids of {table.path} exist both in the run of --from and in {self.current.source}. "
                f"Move the table into that run's workdir, or start its ids with {self.current.prefix}."
            )
        return False

    def build_resolver(self, table: LabelTable) -> IdResolver:
        """Returns the lookup for one table's names."""
        if table.has_run_ids:
            return self._find_present
        test_directory = (
            sources.get_source_directory(self.current.test) if self.current.test else None
        )
        own = resolve_relative_to_table(
            self._find_own, table.path, sources.get_source_directory(self.current.source)
        )
        test = resolve_relative_to_table(self._find_test, table.path, test_directory)
        resolvers = [own, self._find_present, test, self._find_in_source_run]
        is_in_test = test_directory and table.path.absolute().is_relative_to(test_directory)
        if self._is_about_source_run(table):
            resolvers = [self._find_in_source_run, self._find_present, own, test]
        elif is_in_test or find_split_token(table.path.stem)[0] == TEST:
            resolvers.insert(0, test)
        return lambda name: next(filter(None, (find(name) for find in resolvers)), [])


def _resolve_labels(
    matches: list[_Match], classes: ClassIndex
) -> dict[ClassName, ClassName | None]:
    locations: dict[ClassName, str] = {}
    predictions: dict[ClassName, str] = {}
    for match in matches:
        locations.setdefault(str(match.entry.label), match.location)
        if match.entry.predicted:
            predictions.setdefault(str(match.entry.label), match.entry.predicted)
    known_classes = ClassIndex(classes.classes)
    labels = classes.register_labels(locations, predictions)
    new_classes = {
        name: label
        for name, label in labels.items()
        if label is not None and label not in MARKERS and known_classes.find_class(label) is None
    }
    names = (str(match.entry.label) for match in matches)
    counts = collections.Counter(new_classes[name] for name in names if name in new_classes)
    check_rare_labels(counts, {label: locations[name] for name, label in new_classes.items()})
    return labels


def _check_one_label_per_image(labeled: list[tuple[_Match, ClassName]]) -> None:
    first_labels: dict[int, tuple[_Match, ClassName]] = {}
    problems = []
    for match, label in labeled:
        if label == SKIP_ANSWER:
            continue
        first, first_label = first_labels.setdefault(match.image_index, (match, label))
        if str(first_label) != str(label):
            rows = (
                f"{match.table.path}, rows {first.entry.line} and {match.entry.line}"
                if first.table is match.table
                else f"{first.location} and {match.location}"
            )
            problems.append(f"{rows}: {match.entry.file!r} is both {first_label!r} and {label!r}")
    if problems:
        raise UserError(f"{format_truncated_list(problems)}.")


def _check_not_reapplied(records: list[LabelRecord], store: LabelStore) -> None:
    """Rejects a table of an earlier run whose names now mean other images."""
    digests = {(record.image_id, get_class_key(record.label)): record.digest for record in records}
    stored_tables = collections.defaultdict(list)
    for record in store.records:
        if record.is_from_table:
            stored_tables[record.source, record.order].append(record)
    repeated_sources = {record.source for record in records}
    for (source, _), stored in stored_tables.items():
        current = [digests.get((r.image_id, get_class_key(r.label))) for r in stored]
        changed_ids = [
            r.image_id for r, digest in zip(stored, current, strict=True) if r.digest != digest
        ]
        if source in repeated_sources and None not in current and changed_ids:
            raise UserError(
                f"{source} repeats an earlier run's labels, but these are other images now: "
                f"{format_truncated_list(changed_ids)}. Leave the table out, since its labels are "
                "stored, or save it under another name if it is about the new images."
            )


def _get_split(match: _Match, image: _Image, has_train_table: bool) -> str:
    """Directories decide first, then a `split` column, then names such as `train.txt` and `test.txt`."""
    if image.split != TRAIN:
        return image.split
    table_split = find_split_token(match.table.path.stem)[0] if has_train_table else None
    return match.entry.split or (table_split if table_split in HELD_OUT_SPLITS else TRAIN)


def read_table_labels(
    tables: Sequence[LabelTable],
    stages: Sequence[DecodedStage],
    current: Stage,
    store: LabelStore,
    classes: ClassIndex,
    order: int,
) -> list[LabelRecord]:
    """Ties each row of this run's tables to the content of the image that it names.

    Args:
        tables: The tables of `--labels`.
        stages: All of the run's images.
        current: The stage of `DATA`, in which names are looked up first.
        store: The source run's labels and ids.
        classes: The known classes. New ones are added to it.
        order: The order of the new records.

    Returns:
        One record for each row that gives a class or a marker.
    """
    if not tables:
        return []
    catalog = _Catalog(stages, current, store)
    matches = [
        _Match(index, entry, table)
        for table in tables
        for index, entry in resolve_entries(
            table, catalog.build_resolver(table), catalog.ids, catalog.splits
        )
    ]
    labels = _resolve_labels(matches, classes)
    labeled = [(m, label) for m in matches if (label := labels[str(m.entry.label)]) is not None]
    used_paths = {match.table.path for match, _ in labeled}
    for table in tables:
        if table.path not in used_paths:
            hint = " Type under correct_label, not over label." if table.is_review else ""
            raise UserError(f"No row of {table.path} has a label.{hint}")
    _check_one_label_per_image(labeled)

    has_train_table = any(find_split_token(table.path.stem)[0] == TRAIN for table in tables)
    records = []
    for match, label in labeled:
        image = catalog.images[match.image_index]
        if image.digest is not None:
            source, split = (
                os.path.abspath(match.table.path),
                _get_split(match, image, has_train_table),
            )
            records.append(
                LabelRecord(image.digest, label, order, source, image.image_id, True, split)
            )
        elif label not in MARKERS:
            raise UserError(
                f"{match.location}: cannot read the labelled image {Path(image.source, image.name)}."
            )
    _check_not_reapplied(records, store)
    report_conflicts((r.digest, r.image_id, r.label) for r in records if r.label not in MARKERS)
    return list(dict.fromkeys(records))
