"""Writes and reads what a workdir holds about its data, and migrates format version 1."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssl_cotrain.array_types import ClassName, Json
from ssl_cotrain.data import sources
from ssl_cotrain.data.class_names import ClassIndex
from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.data.image_decoding import Shape
from ssl_cotrain.data.label_store import (
    LabelStore,
    compute_file_digest,
    read_label_store,
    write_label_store,
)
from ssl_cotrain.data.label_table import Entry, LabelTable, read_columns
from ssl_cotrain.data.loading import DataRequest, LoadedData, load_dataset
from ssl_cotrain.data.stages import (
    ListedStage,
    Stage,
    assign_prefix,
    deserialize_stage,
    list_stage,
    serialize_stage,
)
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage.workdir import CONFIG_FILE, LABELS_FILE, MODEL_FILE, RunRecord, read_record

_MAX_SIDE_WITHOUT_MODEL = 64  # Enough to tell images apart.


class StoredData(NamedTuple):
    """A run's sources, and its labels. `store.images` refers to `stages` by index."""

    stages: tuple[Stage, ...]
    store: LabelStore


def get_image_path(stage: Stage, image_id: str) -> Path:
    """Returns the file of an image of a stage whose source is a directory."""
    return Path(stage.source, image_id.removeprefix(stage.prefix))


def _add_file_digests(data: LoadedData) -> LabelStore:
    is_directory = [sources.get_source_directory(stage.source) is not None for stage in data.stages]
    images = {image.digest: image for image in data.store.images if is_directory[image.stage_index]}
    records = []
    for record in data.store.records:
        image = images.get(record.digest)
        if image and record.is_from_table and not record.file_digest:
            with contextlib.suppress(OSError):
                path = get_image_path(data.stages[image.stage_index], image.image_id)
                record = record._replace(file_digest=compute_file_digest(path))
        records.append(record)
    return dataclasses.replace(data.store, records=tuple(records))


def write_data(data: LoadedData, workdir: Path) -> dict[str, Json]:
    """Writes the label store, and returns the entries that `config.json` needs beside it."""
    write_label_store(_add_file_digests(data), workdir)
    return {"stages": [serialize_stage(stage) for stage in data.stages]}


def read_stored_data(workdir: Path) -> StoredData:
    """Returns a run's stages and labels. Those of format version 1 are migrated in memory."""
    record = read_record(workdir)
    if "table" in record["stages"][0]:
        return _migrate_version_1(workdir, record)
    return StoredData(tuple(map(deserialize_stage, record["stages"])), read_label_store(workdir))


def _read_model_metadata(workdir: Path) -> tuple[Shape | None, list[ClassName]]:
    if not (workdir / MODEL_FILE).exists():
        return None, []
    from ssl_cotrain.storage.checkpoint import load_arrays  # It imports JAX.

    _, metadata = load_arrays(workdir / MODEL_FILE)
    return tuple(metadata["shape"]), metadata["classes"]


def _replay_version_1(
    stages: list[ListedStage],
    tables: list[LabelTable],
    store: LabelStore,
    shape: Shape,
    reverts_corrections: bool,
) -> LoadedData:
    """Adds the stages one by one. Version 1 let a directory that was named again undo corrections."""
    initial_store = store
    for index, table in enumerate(tables):
        if reverts_corrections:
            repeated = load_dataset(
                DataRequest([stages[index]], 0, store=initial_store), shape
            ).store.source_labels
            unchanged = {d: keys for d, keys in store.source_labels.items() if d not in repeated}
            store = dataclasses.replace(store, source_labels=unchanged)
        # Without the earlier ids, a table's names are those of the files as they are now.
        store = dataclasses.replace(store, classes=initial_store.classes, images=())
        data = load_dataset(
            DataRequest(
                stages[: index + 1], index, True, [table] if table.entries else [], store=store
            ),
            shape,
        )
        store = data.store
    return data


def _remove_later_pool_images(dataset: Dataset, workdir: Path) -> Dataset:
    if not (workdir / LABELS_FILE).exists():
        return dataset
    pool_ids = read_columns(workdir / LABELS_FILE, ("id", "label"))["id"]
    is_added = np.zeros(len(dataset.train.ids), bool)
    is_added[dataset.pool_indices] = ~np.isin(
        dataset.train.ids[dataset.pool_indices].astype(str), pool_ids
    )
    new_indices = np.cumsum(~is_added) - 1
    # The hash needs no pixels, so they are not copied.
    train = dataset.train._replace(values=is_added).take(~is_added)
    pool_indices = new_indices[dataset.pool_indices[~is_added[dataset.pool_indices]]]
    return dataclasses.replace(
        dataset,
        train=train,
        labeled_indices=new_indices[dataset.labeled_indices],
        pool_indices=pool_indices,
    )


def _migrate_version_1(workdir: Path, record: RunRecord) -> StoredData:
    """Version 1 kept a table's labels by file name, so they hold only if the files are unchanged."""
    shape, class_names = _read_model_metadata(workdir)
    tables = [
        LabelTable(
            workdir / CONFIG_FILE,
            [
                Entry(line, (name,), label)
                for line, (name, label) in enumerate(stored["table"].items(), 1)
            ],
            is_review=False,
            has_run_ids=True,
        )
        for stored in record["stages"]
    ]
    classes = ClassIndex([*class_names, *(str(e.label) for table in tables for e in table.entries)])
    stages: list[ListedStage] = []
    for stage in map(deserialize_stage, record["stages"]):
        for source in filter(None, (stage.source, stage.test)):
            if sources.is_source_missing(source):
                raise UserError(f"The data of {workdir} has moved: {source} no longer exists.")
        stages.append(assign_prefix(list_stage(stage, classes), stages))
    if shape is None:
        shape = DataRequest(stages, 0).get_native_shape()
        shape = (*(min(side, _MAX_SIDE_WITHOUT_MODEL) for side in shape[:-1]), shape[-1])

    store = LabelStore(classes=tuple(classes.classes))
    data = _replay_version_1(stages, tables, store, shape, reverts_corrections=False)

    def is_unchanged(dataset: Dataset) -> bool:
        candidates = dataset, _remove_later_pool_images(dataset, workdir)
        return any(c.compute_digest() == record["identity"]["the data"] for c in candidates)

    if any(table.entries for table in tables) and not (
        is_unchanged(data.dataset)
        or is_unchanged(
            _replay_version_1(stages, tables, store, shape, reverts_corrections=True).dataset
        )
    ):
        raise UserError(
            f"The data of {workdir} has changed, and that run stored its labels by file name, so "
            "they may now name other images. Restore the data, or train without --from and give "
            "the tables to --labels."
        )
    return StoredData(data.stages, data.store)
