"""Labels the validation and test images, and checks that their classes are the training classes."""

import logging
from collections.abc import Mapping

import numpy as np

from ssl_cotrain.array_types import ClassName
from ssl_cotrain.data.class_names import MARKERS, NONE_ANSWER, ClassIndex
from ssl_cotrain.data.dataset import ImageSet, concatenate_image_sets
from ssl_cotrain.data.listing import is_labeled
from ssl_cotrain.errors import UserError, format_truncated_list

log = logging.getLogger(__name__)


def rename_labels(images: ImageSet, new_names: Mapping[ClassName, ClassName | None]) -> ImageSet:
    """Returns `images` with each label replaced by its entry in `new_names`. A marker is no label."""
    names = (None if name is None else new_names[name] for name in images.class_names)
    return images._replace(
        class_names=np.array([None if n in MARKERS else n for n in names], object)
    )


def list_distinct_labels(images: ImageSet) -> list[ClassName]:
    """Returns the labels of `images` in order of first occurrence."""
    return [name for name in dict.fromkeys(images.class_names) if name is not None]


def override_labels(images: ImageSet, labels: Mapping[int, ClassName]) -> ImageSet:
    """Returns `images` with the labels that `labels` has for their digests."""
    if not labels:
        return images
    names = map(labels.get, images.digests.tolist(), images.class_names)
    return images._replace(
        class_names=np.array([None if n == NONE_ANSWER else n for n in names], object)
    )


def keep_labeled(images: ImageSet | None) -> ImageSet | None:
    """Returns the images that have a label, without a copy if all do; None if there are none."""
    if images is None or (has_label := is_labeled(images.class_names)).all():
        return images
    return concatenate_image_sets([images.take(has_label)])


def check_shared_class(names: list[ClassName], classes: ClassIndex, description: str) -> None:
    """Raises a `UserError` if a held-out split could only score 0%.

    Args:
        names: The split's classes.
        classes: The training classes. If there are none yet, nothing is checked.
        description: What to call the split in the message.
    """
    if classes.classes and all(classes.find_class(name) is None for name in names):
        raise UserError(
            f"{description} shares no class with the training set. It has "
            f"{format_truncated_list(names)}, and training has {format_truncated_list(classes.classes)}."
        )


def resolve_held_out_labels(images: ImageSet, classes: ClassIndex, description: str) -> ImageSet:
    """Spells a held-out split's labels as in training, or raises a `UserError` if they do not fit.

    Args:
        images: The split.
        classes: The training classes. If there are none yet, any label is accepted.
        description: What to call the split in a message.

    Returns:
        The split with its labels replaced.
    """
    resolved = {name: classes.resolve_label(name) for name in list_distinct_labels(images)}
    names = [name for name, label in resolved.items() if label is not None and label not in MARKERS]
    unknown_names = [name for name in names if classes.find_class(name) is None]
    if by_number := classes.map_class_numbers(unknown_names):
        return rename_labels(images, resolved | by_number)
    if unknown_names and classes.classes:
        check_shared_class(names, classes, description)
        for name in unknown_names:
            classes.check_new_class(name, description)
        log.warning(
            "%s has classes without a training label, whose images count as errors: %s.",
            *(description, format_truncated_list(unknown_names)),
        )
    return rename_labels(images, resolved)
