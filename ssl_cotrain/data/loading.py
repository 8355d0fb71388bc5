"""Builds a run's `Dataset` from its stages, its tables and the label store of its source run."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.data import sources
from ssl_cotrain.data.catalog import DecodedStage, read_table_labels
from ssl_cotrain.data.class_names import MARKERS, NONE_ANSWER, ClassIndex
from ssl_cotrain.data.dataset import Dataset, read_images
from ssl_cotrain.data.held_out import (
    check_shared_class,
    keep_labeled,
    list_distinct_labels,
    override_labels,
    rename_labels,
)
from ssl_cotrain.data.image_decoding import Shape
from ssl_cotrain.data.image_directory import OTHER_FILES, IgnoredEntries
from ssl_cotrain.data.label_history import (
    apply_records,
    check_labeled_images_exist,
    get_newest_labels,
    record_source_labels,
)
from ssl_cotrain.data.label_store import (
    BENCHMARK,
    LabelStore,
    StoredImage,
    compute_file_digest,
)
from ssl_cotrain.data.label_table import LabelTable
from ssl_cotrain.data.layout import TRAIN
from ssl_cotrain.data.pixel_range import PixelRange, fit_pixel_range
from ssl_cotrain.data.stage_datasets import build_stage_dataset, merge_stages
from ssl_cotrain.data.stages import ListedStage, Stage, has_curated_classes
from ssl_cotrain.errors import UserError, format_truncated_list

UNLABELED_HELD_OUT = "held-out images without a label"


@dataclasses.dataclass(frozen=True)
class DataRequest:
    """A run's data, listed and not yet decoded.

    Attributes:
        stages: Those of the source run, then any new one.
        current_index: Which of them `DATA` names.
        has_new_stage: Whether that one is read for the first time, and so is the last.
        tables: The tables of `--labels`.
        declared_classes: The value of `--classes`: descriptions by name.
        store: The source run's labels.
        missing_sources: The sources of its stages that no longer exist.
    """

    stages: Sequence[ListedStage]
    current_index: int
    has_new_stage: bool = True
    tables: Sequence[LabelTable] = ()
    declared_classes: dict[str, str] = dataclasses.field(default_factory=dict)
    store: LabelStore = dataclasses.field(default_factory=LabelStore)
    missing_sources: Sequence[str] = ()

    def get_native_shape(self) -> Shape:
        """Returns the typical shape of the training images of `DATA`."""
        return self.stages[self.current_index].splits[TRAIN].content.get_shape()


class LoadedData(NamedTuple):
    """A run's data.

    Attributes:
        dataset: The images and labels.
        num_labels: The resolved value of `data.num_labels`.
        stages: The sources.
        store: Every label so far, for the run's workdir.
        ignored: What the sources hold that is not in `dataset`.
    """

    dataset: Dataset
    num_labels: int
    stages: tuple[Stage, ...]
    store: LabelStore
    ignored: IgnoredEntries


def build_class_index(
    store: LabelStore, declared_classes: Sequence[str], has_class_list: bool = False
) -> ClassIndex:
    """Returns the classes that are known before a run's own labels are read.

    Args:
        store: The source run's labels.
        declared_classes: The names of this run's `--classes`, which replace all others.
        has_class_list: Whether to read names as under an earlier run's `--classes`.

    Returns:
        A new index.
    """
    if declared_classes:
        return ClassIndex(declared_classes, True, declared_classes)
    labels = dict.fromkeys(record.label for record in store.records if record.label not in MARKERS)
    index = ClassIndex(
        [*store.declared_classes, *store.classes], has_class_list, store.declared_classes
    )
    index.add_classes([label for label in labels if index.find_class(label) is None])
    return index


def _decode_stage(
    listed: ListedStage, shape: Shape, pixel_range: PixelRange | None
) -> DecodedStage:
    decoded = DecodedStage(listed.stage, {}, {})
    for split, listing in listed.splits.items():
        decoded.splits[split], decoded.is_readable[split] = read_images(listing, shape, pixel_range)
    return decoded


def _update_digests(
    request: DataRequest, stages: Sequence[DecodedStage], shape: Shape
) -> LabelStore:
    """Returns the store with the digests that its images have at this shape and with this decoder."""
    store = request.store
    new_digests: dict[int, int] = {}
    if store.shape and store.shape != shape:  # The source run had no model to fix the shape.
        for listed, decoded in zip(request.stages, stages, strict=True):
            for split, images in _decode_stage(
                listed, store.shape, store.pixel_range
            ).splits.items():
                new_digests |= dict(
                    zip(
                        images.digests.tolist(), decoded.splits[split].digests.tolist(), strict=True
                    )
                )
        return store.replace_digests(new_digests)
    digests = _collect_digests(stages) if store.records else set()
    lost = {r.image_id: r for r in store.records if r.file_digest and r.digest not in digests}
    for stage, splits, _ in stages if lost else ():
        for name, digest in zip(splits[TRAIN].ids, splits[TRAIN].digests.tolist(), strict=True):
            with contextlib.suppress(OSError):
                record = lost.get(f"{stage.prefix}{name}")
                if (
                    record
                    and compute_file_digest(Path(stage.source, str(name))) == record.file_digest
                ):
                    new_digests[record.digest] = digest
    return store.replace_digests(new_digests)


def _collect_digests(stages: Sequence[DecodedStage]) -> set[int]:
    return {
        digest
        for _, splits, is_readable in stages
        for split, images in splits.items()
        for digest in images.digests[is_readable[split]].tolist()
    }


def _respell_stored_labels(store: LabelStore, classes: ClassIndex) -> LabelStore:
    """A new `--classes` may spell the stored labels differently, or give names to their numbers."""
    labels = [label for label in {record.label for record in store.records} if label not in MARKERS]
    spellings = {label: name for label in labels if (name := classes.find_class(label)) is not None}
    renamed = {label: name for label, name in spellings.items() if str(label) != str(name)}
    return store.rename_classes(
        renamed | classes.map_class_numbers([n for n in labels if n not in spellings])
    )


def _resolve_train_labels(
    decoded: DecodedStage, classes: ClassIndex, must_overlap: bool
) -> DecodedStage:
    stage, train = decoded.stage, decoded.splits[TRAIN]
    names = list_distinct_labels(train)
    if has_curated_classes(stage) and not classes.is_complete:
        classes.add_classes(names)
    is_disjoint = all(classes.find_class(name) is None for name in names)
    if must_overlap and names and is_disjoint and not classes.map_class_numbers(names):
        hints = [f" Did you mean {c!r}?" for c in map(classes.find_similar_class, names) if c]
        raise UserError(
            f"No subdirectory of {stage.source} ({format_truncated_list(names)}) is a known class."
            f"{''.join(hints[:1])} If they are new classes, list all classes with --classes; if "
            "not, move them under unlabelled/."
        )
    labels = classes.register_labels(dict.fromkeys(names, stage.source))
    return decoded._replace(splits=decoded.splits | {TRAIN: rename_labels(train, labels)})


def _resolve_source_labels(
    request: DataRequest, stages: list[DecodedStage], classes: ClassIndex
) -> list[DecodedStage]:
    resolved = []
    for position, decoded in enumerate(stages):
        stage_classes = classes
        if decoded.stage.has_class_list and not classes.is_complete:
            stage_classes = build_class_index(request.store, (), has_class_list=True)
        is_new = request.has_new_stage and position == request.current_index
        # Else the directories of cameras or sites would become classes.
        must_overlap = bool(
            is_new
            and (request.store.classes or classes.is_complete)
            and not request.tables
            and sources.get_source_directory(decoded.stage.source)
        )
        resolved.append(_resolve_train_labels(decoded, stage_classes, must_overlap))
    return resolved


def _apply_store(dataset: Dataset, store: LabelStore) -> Dataset:
    records = [record for record in store.records if record.split == TRAIN]
    train_digests = set(dataset.train.digests[dataset.train_indices].tolist())
    # A correction of an image that has been held out of the training directory.
    corrections = get_newest_labels(
        [r for r in records if r.is_from_table and r.digest not in train_digests]
    )
    validation, test = (
        images and keep_labeled(override_labels(images, corrections))
        for images in (dataset.validation, dataset.test)
    )
    return dataclasses.replace(apply_records(dataset, records), validation=validation, test=test)


def _list_stored_images(dataset: Dataset, stage_indices: list[int]) -> tuple[StoredImage, ...]:
    labels: dict[int, ClassName | None] = dict.fromkeys(dataset.pool_indices.tolist())
    labels |= dict.fromkeys(dataset.no_class_indices.tolist(), NONE_ANSWER)
    labels |= {
        index: dataset.train.class_names[index] for index in dataset.labeled_indices.tolist()
    }
    ids, digests = dataset.train.ids.tolist(), dataset.train.digests.tolist()
    return tuple(
        StoredImage(str(ids[i]), digests[i], stage_indices[i], labels[i]) for i in sorted(labels)
    )


def _collect_ignored(request: DataRequest, unlabeled_ids: list[str]) -> IgnoredEntries:
    ignored: IgnoredEntries = {}
    table_paths = {table.path.absolute() for table in request.tables}
    table_names = {path.name for path in table_paths}
    for stage, _, entries in request.stages:
        for reason, names in entries.items():
            ignored.setdefault(reason, []).extend(
                stage.prefix + name
                for name in names
                if not (
                    reason == OTHER_FILES
                    and name.rpartition("/")[2] in table_names
                    and Path(stage.source, name) in table_paths
                )
            )
    ignored[UNLABELED_HELD_OUT] = unlabeled_ids
    return {reason: list(dict.fromkeys(names)) for reason, names in ignored.items() if names}


def load_dataset(request: DataRequest, shape: Shape) -> LoadedData:
    """Decodes a run's images, and gives each its newest label.

    Args:
        request: The listed stages, the tables, and the source run's store.
        shape: The shape of one image or vector as the model takes it.

    Returns:
        The data set, and the store for the run's workdir.
    """
    pixel_range = request.store.pixel_range or fit_pixel_range(
        summary
        for listed in request.stages
        for summary in listed.splits[TRAIN].content.pixel_summaries
    )
    stages = [_decode_stage(listed, shape, pixel_range) for listed in request.stages]
    store, current = _update_digests(request, stages, shape), stages[request.current_index].stage
    classes = build_class_index(store, list(request.declared_classes))
    if classes.is_complete:
        store = _respell_stored_labels(store, classes)
    stages = _resolve_source_labels(request, stages, classes)

    # Within a run, a later stage is newer than an earlier one, and the tables are the newest.
    order = store.next_order
    table_records = read_table_labels(
        request.tables, stages, current, store, classes, order + len(stages)
    )
    if len(stages) == 1 and request.has_new_stage and current.benchmark.is_active:
        table_records = [
            r._replace(split=BENCHMARK) if r.split == TRAIN and r.label not in MARKERS else r
            for r in table_records
        ]
    store = dataclasses.replace(store, records=(*store.records, *table_records))
    parts = [build_stage_dataset(decoded, store.records, classes) for decoded in stages]
    datasets = [(part.stage, part.dataset) for part in parts]
    store = record_source_labels(store, datasets, request.has_new_stage, order)

    dataset, stage_indices = merge_stages(datasets)
    dataset = _apply_store(dataset, store)
    check_labeled_images_exist(
        store, _collect_digests(stages), dataset.classes, request.missing_sources
    )
    if classes.is_complete:
        for name in dataset.classes:
            if classes.find_class(name) is None:
                classes.check_new_class(name, "The labels of the run of --from")
    declared_classes = request.declared_classes or store.declared_classes
    dataset = dataclasses.replace(
        dataset,
        declared_classes=(*dataset.declared_classes, *declared_classes),
        class_descriptions={name: text for name, text in declared_classes.items() if text},
        pixel_range=pixel_range,
    )
    for split, images in (("validation", dataset.validation), ("test", dataset.test)):
        if images:  # A table's labels are known classes even where no training image has them.
            check_shared_class(
                list_distinct_labels(images), ClassIndex(dataset.classes), f"The {split} set"
            )
    store = dataclasses.replace(
        store,
        shape=shape,
        pixel_range=pixel_range,
        classes=tuple(dataset.classes),
        declared_classes=declared_classes,
        records=tuple(sorted(store.records, key=lambda record: record.order)),
        images=_list_stored_images(dataset, stage_indices),
    )
    ignored = _collect_ignored(request, [i for part in parts for i in part.unlabeled_ids])
    return LoadedData(
        dataset, current.benchmark.num_labels, tuple(s.stage for s in stages), store, ignored
    )
