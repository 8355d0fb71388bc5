"""Decides which labels are new, and gives each training image its newest label."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.data.catalog import report_conflicts
from ssl_cotrain.data.class_names import NONE_ANSWER, SKIP_ANSWER, get_class_key
from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.data.label_store import BENCHMARK, LabelRecord, LabelStore, group_records
from ssl_cotrain.data.layout import TRAIN
from ssl_cotrain.data.stages import Stage
from ssl_cotrain.errors import UserError, format_truncated_list

log = logging.getLogger(__name__)


def record_source_labels(
    store: LabelStore, stages: Sequence[tuple[Stage, Dataset]], has_new_stage: bool, order: int
) -> LabelStore:
    """Adds a record for each label of a directory or an array that the source run did not see.

    Args:
        store: The labels so far.
        stages: Each stage with its own data, before any stored label is applied.
        has_new_stage: Whether the last stage is read for the first time.
        order: The order of the first stage's new records. Each later stage's is one higher.

    Returns:
        The store with the new records, and with what the sources say now.
    """
    records = list(store.records)
    current_labels: dict[int, list[str]] = {}
    names_by_digest: dict[int, set[str | int]] = collections.defaultdict(set)
    for position, (stage, dataset) in enumerate(stages):
        digests, ids = dataset.train.digests.tolist(), dataset.train.ids.tolist()
        labeled = [
            (digests[i], ids[i], dataset.train.class_names[i]) for i in dataset.labeled_indices
        ]
        report_conflicts(labeled)
        for index in dataset.train_indices:
            current_labels.setdefault(digests[index], [])
        keys = {label: get_class_key(label) for label in {label for _, _, label in labeled}}
        is_new_stage = has_new_stage and position == len(stages) - 1
        for digest, name, label in labeled:
            # In a new source, a second file is a new label; a copy of the whole source is not.
            is_new_file = (
                is_new_stage and digest in names_by_digest and name not in names_by_digest[digest]
            )
            if is_new_file or keys[label] not in store.source_labels.get(digest, ()):
                records.append(
                    LabelRecord(
                        digest, label, order + position, stage.source, f"{stage.prefix}{name}"
                    )
                )
            if keys[label] not in current_labels[digest]:
                current_labels[digest].append(keys[label])
        if has_new_stage and not is_new_stage:
            for digest, name in zip(digests, ids, strict=True):
                names_by_digest[digest].add(name)
    source_labels = {d: keys for d, keys in (store.source_labels | current_labels).items() if keys}
    return dataclasses.replace(store, records=tuple(records), source_labels=source_labels)


def _choose_labels(
    dataset: Dataset, indices: list[int], history: list[LabelRecord], is_labeled: np.ndarray
) -> dict[int, ClassName]:
    """Labels the copies of one image. A copy that nobody labelled stays in the pool."""
    newest = {r.image_id: r.label for r in history if r.order == history[-1].order}
    if history[-1].label == NONE_ANSWER:
        return dict.fromkeys(indices, NONE_ANSWER)
    named_ids, newest_labels = {record.image_id for record in history}, set(newest.values())
    labels = {}
    for index in indices:
        image_id, own_label = str(dataset.train.ids[index]), dataset.train.class_names[index]
        if is_labeled[index] or image_id in named_ids:
            # Copies that were given different labels at once each keep their own.
            is_own_newest = is_labeled[index] and own_label in newest_labels
            labels[index] = newest.get(image_id, own_label if is_own_newest else history[-1].label)
    return labels or {indices[-1]: history[-1].label}


def apply_records(dataset: Dataset, records: Sequence[LabelRecord]) -> Dataset:
    """Returns `dataset` with the newest label of `records` on each of its training images."""
    if not records:
        return dataset
    histories, train_indices = group_records(records), dataset.train_indices
    digests = dataset.train.digests.tolist()
    copies = collections.defaultdict(list)
    for index in train_indices.tolist():
        if digests[index] in histories:
            copies[digests[index]].append(index)

    class_names, is_labeled = dataset.train.class_names.copy(), np.zeros(len(digests), bool)
    is_labeled[dataset.labeled_indices] = True
    has_no_class, is_confirmed = np.zeros((2, len(digests)), bool)
    for digest, indices in copies.items():
        history = histories[digest]
        for index, label in _choose_labels(dataset, indices, history, is_labeled).items():
            has_no_class[index], is_labeled[index] = label == NONE_ANSWER, label != NONE_ANSWER
            class_names[index] = None if label == NONE_ANSWER else label
            is_confirmed[index] = history[-1].is_from_table and history[0].order < history[-1].order
    skipped_digests = np.array([r.digest for r in records if r.label == SKIP_ANSWER], np.uint64)
    return dataclasses.replace(
        dataset,
        train=dataset.train._replace(class_names=class_names),
        labeled_indices=np.flatnonzero(is_labeled),
        pool_indices=train_indices[~(is_labeled | has_no_class)[train_indices]],
        no_class_indices=np.union1d(dataset.no_class_indices, np.flatnonzero(has_no_class)),
        unsuggested_indices=train_indices[
            np.isin(dataset.train.digests[train_indices], skipped_digests)
        ],
        confirmed_indices=np.flatnonzero(is_confirmed & is_labeled),
    )


def get_newest_labels(records: Sequence[LabelRecord]) -> Mapping[int, ClassName]:
    """Returns each digest's newest label other than `(skip)`."""
    return {digest: history[-1].label for digest, history in group_records(records).items()}


def check_labeled_images_exist(
    store: LabelStore,
    digests: Collection[int],
    classes: Collection[ClassName],
    missing_sources: Sequence[str],
) -> None:
    """Raises a `UserError` if a run would silently go without labels that its source run had.

    Deleting a file from a class directory withdraws its label, unless the class then has none.

    Args:
        store: All labels.
        digests: The images that exist.
        classes: The run's classes.
        missing_sources: The sources of earlier stages that no longer exist.
    """
    trained_digests = {image.digest for image in store.images if image.label is not None}
    missing = [
        history
        for digest, history in group_records(store.records).items()
        if digest not in digests and history[-1].label != NONE_ANSWER and history[-1].split in (TRAIN, BENCHMARK)
        and (digest in trained_digests or history[-1].is_from_table)
    ]  # fmt: skip
    if not missing:
        return
    ids = {image.digest: image.image_id for image in store.images}
    names = format_truncated_list(
        ids.get(history[-1].digest, history[-1].image_id) for history in missing
    )
    remedy = "Restore them, give their new location as DATA, or label them (none) with --labels."
    if missing_sources:
        raise UserError(
            f"The data of the run of --from has moved: {format_truncated_list(missing_sources)} no "
            f"longer exists, and these labelled images are nowhere else: {names}. {remedy}"
        )
    class_keys = set(map(get_class_key, classes))
    if any(
        any(record.is_from_table for record in history)
        or get_class_key(history[-1].label) not in class_keys
        for history in missing
    ):
        raise UserError(
            f"Labelled images of the run of --from have moved out of its data, or have changed: {names}. {remedy}"
        )
    log.warning("%d images were removed from their class directories: %s.", len(missing), names)
