"""Turns a labelled data set into a benchmark: hides labels, holds images out, skews the pool."""

import dataclasses
import enum
import logging

import numpy as np

from ssl_cotrain.data.dataset import Dataset, ImageSet, concatenate_image_sets
from ssl_cotrain.data.listing import is_labeled
from ssl_cotrain.errors import UserError

log = logging.getLogger(__name__)


class _RandomStream(enum.IntEnum):
    """With the seed, these values determine every stored split."""

    LABELS = 0
    IMBALANCE = 1
    NOISE = 2


@dataclasses.dataclass(frozen=True)
class BenchmarkSplit:
    """The `data.*` config keys that hide or alter labels. The defaults change nothing."""

    seed: int = 0
    num_labels: int = 0
    paper_labels: int = 0
    limit: int = 0
    balanced: bool = True
    validation_size: int = 0
    pool_imbalance: float = 1.0
    num_labeled_classes: int = 0
    label_noise: float = 0.0

    @property
    def is_active(self) -> bool:
        """Whether it can change a data set."""
        counts = self.num_labels, self.limit, self.validation_size, self.num_labeled_classes
        return any(counts) or self.pool_imbalance > 1 or self.label_noise > 0


def _draw_indices(
    indices: np.ndarray, labels: np.ndarray, count: int, balanced: bool
) -> np.ndarray:
    """Returns `count` of the shuffled `indices`: round-robin by class, or one of each and then any."""
    order = np.argsort(labels, kind="stable")
    rank_in_class = np.empty(len(indices), np.int64)
    rank_in_class[order] = np.arange(len(indices)) - np.searchsorted(labels[order], labels[order])
    return indices[
        np.argsort(rank_in_class if balanced else rank_in_class > 0, kind="stable")[:count]
    ]


def _skew_classes(
    indices: np.ndarray, labels: np.ndarray, ratio: float, rng: np.random.Generator
) -> np.ndarray:
    """Keeps class sizes that fall geometrically, in a random order, by `ratio` in all."""
    classes = rng.permutation(np.unique(labels))
    fractions = np.geomspace(1, 1 / ratio, len(classes))
    members = [rng.permutation(indices[labels == label]) for label in classes]
    groups = list(zip(members, fractions, strict=True))
    max_size = min(len(group) / fraction for group, fraction in groups)
    return np.concatenate(
        [group[: max(round(max_size * fraction), 1)] for group, fraction in groups]
    )


def _choose_validation_indices(
    indices: np.ndarray, labels: np.ndarray, num_classes: int, size: int
) -> np.ndarray:
    one_per_class = _draw_indices(indices, labels[indices], num_classes, balanced=True)
    available = np.setdiff1d(indices, one_per_class, assume_unique=True)
    if size > len(available):
        raise UserError(
            f"data.validation is {size}, but only {len(available)} labelled images can be held out."
        )
    return np.sort(available[-size:])


def _draw_labeled_indices(
    indices: np.ndarray, labels: np.ndarray, num_labels: int, balanced: bool
) -> np.ndarray:
    classes = np.unique(labels[indices])
    if 0 < num_labels < len(classes):
        raise UserError(
            f"data.num_labels is {num_labels}, fewer than one for each of {len(classes)} classes."
        )
    drawn = _draw_indices(indices, labels[indices], num_labels or len(indices), balanced)
    counts = np.bincount(labels[drawn])[classes]
    if num_labels > len(drawn):
        log.warning(
            "data.num_labels is %d, but there are only %d. All are kept.", num_labels, len(drawn)
        )
    elif num_labels and balanced and np.ptp(counts):
        log.warning(
            "%d labels cannot be drawn equally; they are as balanced as possible, %d to %d a class.",
            *(num_labels, counts.min(), counts.max()),
        )
    return np.sort(drawn)


def _add_label_noise(dataset: Dataset, fraction: float, rng: np.random.Generator) -> Dataset:
    """Replaces a fraction of the labels, each by another class that is chosen uniformly."""
    classes, class_names = np.array(dataset.classes, object), dataset.train.class_names.copy()
    if len(classes) < 2:
        return dataset
    indices = rng.permutation(dataset.labeled_indices)[
        : round(fraction * len(dataset.labeled_indices))
    ]
    uncorrupted_labels = dict(zip(indices.tolist(), class_names[indices], strict=True))
    offsets = rng.integers(1, len(classes), len(indices))
    class_names[indices] = classes[
        (dataset.encode_labels(class_names[indices]) + offsets) % len(classes)
    ]
    return dataclasses.replace(
        dataset,
        train=dataset.train._replace(class_names=class_names),
        declared_classes=tuple(classes),  # The noise may take a class's last label.
        uncorrupted_labels=uncorrupted_labels,
    )


def _keep_first_classes(dataset: Dataset, images: ImageSet | None, count: int) -> ImageSet | None:
    if images is None:
        return None
    return concatenate_image_sets(
        [images.take(np.isin(dataset.encode_labels(images.class_names), range(count)))]
    )


def apply_benchmark_split(dataset: Dataset, split: BenchmarkSplit) -> Dataset:
    """Returns the benchmark that `split` makes of `dataset`. It is the same for every method."""
    if not (split.is_active and len(dataset.labeled_indices)):
        return dataset
    num_labels, indices = split.num_labels, dataset.labeled_indices
    if len(dataset.pool_indices) or dataset.skipped_ids:
        if num_labels and num_labels == split.paper_labels:
            log.info("The data has unlabelled images, so all its labels are kept.")
            num_labels = 0
    elif split.limit:
        indices = indices[: split.limit]

    def make_rng(stream: _RandomStream) -> np.random.Generator:
        return np.random.default_rng([split.seed, stream.value])

    labels, num_classes = dataset.encode_labels(dataset.train.class_names), len(dataset.classes)
    validation, test = dataset.validation, dataset.test
    indices = make_rng(_RandomStream.LABELS).permutation(indices)
    if split.validation_size:
        held_out = _choose_validation_indices(indices, labels, num_classes, split.validation_size)
        validation = concatenate_image_sets([validation, dataset.train.take(held_out)])
        indices = indices[~np.isin(indices, held_out)]

    eligible = indices
    if count := split.num_labeled_classes:
        if not 2 <= count <= num_classes:
            raise UserError(
                f"data.labelled_classes must be from 2 to {num_classes}, or 0 for all, got {count}."
            )
        eligible = indices[labels[indices] < count]
        validation, test = (
            _keep_first_classes(dataset, images, count) for images in (validation, test)
        )

    labeled = _draw_labeled_indices(eligible, labels, num_labels, split.balanced)
    hidden = np.setdiff1d(indices, labeled)
    if split.pool_imbalance > 1:
        if not is_labeled(dataset.train.class_names[hidden]).any():
            raise UserError(
                "data.pool_imbalance needs hidden labels to skew by. Set data.num_labels."
            )
        hidden = _skew_classes(
            hidden, labels[hidden], split.pool_imbalance, make_rng(_RandomStream.IMBALANCE)
        )
    pool = np.union1d(dataset.pool_indices, hidden)
    dataset = dataclasses.replace(
        dataset, labeled_indices=labeled, pool_indices=pool, validation=validation, test=test
    )
    if split.label_noise:
        return _add_label_noise(dataset, split.label_noise, make_rng(_RandomStream.NOISE))
    return dataset
