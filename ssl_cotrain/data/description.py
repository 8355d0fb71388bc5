"""Says how a run's data was read."""

import collections

from ssl_cotrain.data import sources
from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.data.image_directory import format_ignored
from ssl_cotrain.data.loading import LoadedData
from ssl_cotrain.data.stages import Layout, Stage
from ssl_cotrain.errors import format_truncated_list

_MAX_LISTED_CLASSES = 100
_LAYOUT_DESCRIPTIONS = {
    Layout.CLASSES: "",
    Layout.SPLITS: " (subdirectories are splits, and not classes)",
    Layout.FLAT: " (subdirectories are not classes)",
}


def format_class_counts(dataset: Dataset) -> str:
    """Returns each class with its number of labels, as in `cat (4), dog (0)`."""
    counts = collections.Counter(map(str, dataset.train.class_names[dataset.labeled_indices]))
    classes = (f"{name} ({counts[str(name)]})" for name in dataset.classes)
    return format_truncated_list(classes, _MAX_LISTED_CLASSES) or "none"


def _describe_stage(stage: Stage) -> list[str]:
    layout = (
        _LAYOUT_DESCRIPTIONS[stage.layout] if sources.get_source_directory(stage.source) else ""
    )
    return [f"Data: {stage.source}{layout}", *([f"Test data: {stage.test}"] if stage.test else [])]


def _describe_input(dataset: Dataset) -> list[str]:
    shape = dataset.train.values.shape[1:]
    if len(shape) == 1:
        return [f"Input: vectors of length {shape[0]}"]
    low, high = dataset.pixel_range or (0, 255)
    return [f"Input: {'×'.join(map(str, shape))} images", f"Pixel range: {low:g} to {high:g}"]


def describe_data(data: LoadedData) -> str:
    """Returns the sources, the classes, the size of each split, and all that was left out."""
    dataset = data.dataset
    lines = [line for stage in data.stages for line in _describe_stage(stage)]
    lines = [*dict.fromkeys(lines), *_describe_input(dataset)]
    lines += [
        f"Classes (labels): {format_class_counts(dataset)}",
        f"Labelled: {len(dataset.labeled_indices)} images",
        f"Pool: {len(dataset.pool_indices)} unlabelled images",
        f"Validation: {len(dataset.validation.ids) if dataset.validation else 0} images",
        f"Test: {len(dataset.test.ids) if dataset.test else 0} images",
    ]
    optional_counts = {
        "Of no class": len(dataset.no_class_indices),
        "Not to be suggested": len(dataset.unsuggested_indices),
        "Both in the test set and in training": dataset.test_duplicates,
    }
    lines += [f"{name}: {count} images" for name, count in optional_counts.items() if count]
    ignored = data.ignored | {"unreadable images": list(map(str, dataset.skipped_ids))}
    return "\n".join(lines + (format_ignored(ignored) or ["Ignored: nothing"]))
