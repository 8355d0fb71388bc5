"""Makes a `Dataset` of each stage, and merges them by image content."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssl_cotrain.data.catalog import DecodedStage
from ssl_cotrain.data.class_names import ClassIndex
from ssl_cotrain.data.dataset import Dataset, ImageSet, concatenate_image_sets
from ssl_cotrain.data.held_out import (
    keep_labeled,
    override_labels,
    resolve_held_out_labels,
)
from ssl_cotrain.data.label_history import (
    apply_records,
    get_newest_labels,
)
from ssl_cotrain.data.label_store import (
    BENCHMARK,
    LabelRecord,
)
from ssl_cotrain.data.layout import HELD_OUT_SPLITS, TEST, TRAIN, VALIDATION
from ssl_cotrain.data.listing import is_labeled
from ssl_cotrain.data.splits import apply_benchmark_split
from ssl_cotrain.data.stages import Stage, prefix_ids
from ssl_cotrain.errors import UserError, format_truncated_list


class StageDataset(NamedTuple):
    """A stage's data set, and the ids of the held-out images that it omits for lack of a label."""

    stage: Stage
    dataset: Dataset
    unlabeled_ids: list[str]


def _find_held_out_rows(
    decoded: DecodedStage, records: Sequence[LabelRecord], split: str
) -> np.ndarray:
    """Returns which images of the training directory a table assigns to `split`."""
    train, own_images = decoded.splits[TRAIN], decoded.splits.get(split)
    assigned = [record for record in records if record.split == split]
    if not assigned:
        return np.zeros(len(train.ids), bool)
    digests = {r.digest for r in assigned} - set(own_images.digests.tolist() if own_images else ())
    ids = {record.image_id for record in assigned}
    rows = zip(
        prefix_ids(decoded.stage, train.ids), train.digests.tolist(), train.class_names, strict=True
    )
    return np.array(
        [digest in digests and (name is None or str(i) in ids) for i, digest, name in rows]
    )


def build_stage_dataset(
    decoded: DecodedStage, records: Sequence[LabelRecord], classes: ClassIndex
) -> StageDataset:
    """Divides one stage's images by their own labels, before any stored label is applied.

    Args:
        decoded: The stage's images.
        records: All labels. Only those of held-out images and of a benchmark are used.
        classes: The training classes, against which the held-out labels are checked.

    Returns:
        The stage with its data set.
    """
    unlabeled_ids: list[str] = []
    stage, train = decoded.stage, decoded.splits[TRAIN]
    held_out_labels = get_newest_labels([r for r in records if r.split in HELD_OUT_SPLITS])
    is_used, held_out = decoded.is_readable[TRAIN].copy(), {}
    for split in HELD_OUT_SPLITS:
        is_assigned = _find_held_out_rows(decoded, records, split)
        is_used &= ~is_assigned
        if images := concatenate_image_sets([decoded.splits.get(split), train.take(is_assigned)]):
            source = stage.test if split == TEST and stage.test else stage.source
            images = override_labels(images, held_out_labels)
            images = resolve_held_out_labels(images, classes, f"The {split} set of {source}")
            unlabeled_ids += map(
                str, prefix_ids(stage, images.ids[~is_labeled(images.class_names)])
            )
            held_out[split] = keep_labeled(images)
    validation, test = held_out.get(VALIDATION), held_out.get(TEST)
    if stage.test and not test:
        raise UserError(
            f"The test set {stage.test} has no labels. Put its images in class directories, or "
            f"label them with --labels: {format_truncated_list(decoded.splits[TEST].ids)}."
        )
    has_label = is_labeled(train.class_names)
    dataset = Dataset(
        train,
        np.flatnonzero(has_label & is_used),
        np.flatnonzero(~has_label & is_used),
        validation if test else None,
        test or validation,
        tuple(train.ids[~decoded.is_readable[TRAIN]]),
    )
    if stage.benchmark.is_active:
        dataset = apply_records(
            dataset, [record for record in records if record.split == BENCHMARK]
        )
    return StageDataset(stage, apply_benchmark_split(dataset, stage.benchmark), unlabeled_ids)


def _merge_held_out(old: ImageSet | None, new: ImageSet | None) -> ImageSet | None:
    if old is None or new is None:
        return old or new
    return concatenate_image_sets([old.take(~np.isin(old.digests, new.digests)), new])


def _append_stage(old: Dataset, new: Dataset, stage: Stage) -> Dataset:
    """Adds the images of `new` whose content is not yet in `old`."""
    known_digests = [
        old.train.digests[old.train_indices],
        *([old.validation.digests] if old.validation else []),
    ]
    indices = new.train_indices
    indices = indices[~np.isin(new.train.digests[indices], np.concatenate(known_digests))]
    added, new_indices = new.train.take(indices), len(old.train.ids) + np.arange(len(indices))
    has_label = np.isin(indices, new.labeled_indices)
    corrupted = {
        new_index: new.uncorrupted_labels[index]
        for index, new_index in zip(indices.tolist(), new_indices.tolist(), strict=True)
        if index in new.uncorrupted_labels
    }
    return dataclasses.replace(
        old,
        train=concatenate_image_sets([old.train, added._replace(ids=prefix_ids(stage, added.ids))])
        or old.train,
        labeled_indices=np.append(old.labeled_indices, new_indices[has_label]),
        pool_indices=np.append(old.pool_indices, new_indices[~has_label]),
        validation=_merge_held_out(old.validation, new.validation),
        test=_merge_held_out(old.test, new.test),
        skipped_ids=tuple(
            dict.fromkeys([*old.skipped_ids, *prefix_ids(stage, np.array(new.skipped_ids, object))])
        ),
        declared_classes=(*old.declared_classes, *new.declared_classes),
        uncorrupted_labels=old.uncorrupted_labels | corrupted,
    )


def merge_stages(stages: Sequence[tuple[Stage, Dataset]]) -> tuple[Dataset, list[int]]:
    """Returns all stages as one data set, and the index of the stage of each training image."""
    stage, dataset = stages[0]
    dataset = dataclasses.replace(
        dataset, train=dataset.train._replace(ids=prefix_ids(stage, dataset.train.ids))
    )
    stage_indices = [0] * len(dataset.train.ids)
    for position, (stage, new) in enumerate(stages[1:], 1):
        dataset = _append_stage(dataset, new, stage)
        stage_indices += [position] * (len(dataset.train.ids) - len(stage_indices))
    return dataset, stage_indices
