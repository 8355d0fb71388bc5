"""Image classification sets from TensorFlow Datasets."""

import contextlib
import dataclasses
import importlib.util
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ssl_cotrain.data.image_io import ImageList, compute_files_key
from ssl_cotrain.data.layout import POOL, TRAIN, parse_split_name
from ssl_cotrain.data.listing import UNLABELED, Listing, SourceListing, list_rows
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import cache
from ssl_cotrain.storage.hashing import compute_digest

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder

PREFIX = "tfds:"
UNUSED_SPLITS = "splits that are not for training, validation or testing"


def _import_tensorflow(source: str, reason: str) -> None:
    if not importlib.util.find_spec("tensorflow"):
        raise UserError(
            f"{source} {reason}, which needs TensorFlow. Install the `tfds` extra: pip install '.[tfds]'"
        )
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # It would take the memory that JAX needs.


def _has_array_record() -> bool:
    return importlib.util.find_spec("array_record") is not None


def _load_builder(source: str) -> "DatasetBuilder":
    import tensorflow_datasets as tfds

    reason = "is not prepared under TFDS_DATA_DIR and must be downloaded"
    try:
        builder = tfds.builder(source.removeprefix(PREFIX))
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UserError(f"{source} is not registered, nor prepared under TFDS_DATA_DIR.") from error
    except ImportError:
        _import_tensorflow(source, reason)
        raise
    if not builder.is_prepared():
        _import_tensorflow(source, reason)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                builder.download_and_prepare(
                    file_format="array_record" if _has_array_record() else "tfrecord"
                )
        except (OSError, tfds.download.DownloadError) as error:
            raise UserError(f"Cannot download {source}: {error}") from error
    return builder


def _find_feature_keys(source: str, builder: "DatasetBuilder") -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = tfds.features.Image, tfds.features.ClassLabel
    if len(keys) != len(kinds) or not all(
        key in features and isinstance(features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise UserError(f"{source} is not an image classification set. It has: {list(features)}.")
    return keys


def _iterate_examples(
    source: str, builder: "DatasetBuilder", split: str
) -> Iterator[tuple[bytes, int]]:
    """Yields each encoded image with its label."""
    import tensorflow_datasets as tfds

    image_key, label_key = _find_feature_keys(source, builder)
    decoders = {image_key: tfds.decode.SkipDecoding()}
    file_format, formats = builder.info.file_format, tfds.core.FileFormat
    if file_format == formats.ARRAY_RECORD and not _has_array_record():
        raise UserError(
            f"{source} is stored as array_record, a package that is not installed on this platform. "
            "Prepare it here, under another TFDS_DATA_DIR."
        )
    if file_format in (formats.ARRAY_RECORD, formats.PARQUET):
        examples = builder.as_data_source(split, decoders=decoders)
    else:
        _import_tensorflow(
            source, f"is stored as {file_format.value if file_format else 'tfrecord'}"
        )
        examples = tfds.as_numpy(builder.as_dataset(split=split, decoders=decoders))
    return ((example[image_key], example[label_key]) for example in examples)


@dataclasses.dataclass(frozen=True)
class _EncodedImages(Sequence[io.BytesIO]):
    """Image files that lie end to end in one array of bytes."""

    content: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> io.BytesIO:  # type: ignore[override]
        return io.BytesIO(self.content[self.offsets[index] : self.offsets[index + 1]].tobytes())


def _list_split(source: str, builder: "DatasetBuilder", names: list[str]) -> Listing:
    """Caches the images still encoded, so that each is decoded once, at the size that a run needs."""

    def iterate_examples() -> Iterator[tuple[bytes, int]]:
        for name in names:
            examples = _iterate_examples(source, builder, name)
            is_pool = parse_split_name(name) == POOL
            yield from ((image, UNLABELED if is_pool else label) for image, label in examples)

    key = compute_digest(compute_files_key(sorted(Path(builder.data_dir).iterdir())), names)
    count = sum(builder.info.splits[name].num_examples for name in names)
    index = cache.load_or_create_array(
        f"tfds-index-{key}",
        count,
        lambda: [np.array([(len(x), y) for x, y in iterate_examples()], np.int64)],
    )
    sizes, labels = index.T
    content = cache.load_or_create_array(
        f"tfds-files-{key}",
        int(sizes.sum()),
        lambda: (np.frombuffer(x, np.uint8) for x, _ in iterate_examples()),
    )
    class_names = builder.info.features[_find_feature_keys(source, builder)[1]].names
    if class_names != [str(number) for number in range(len(class_names))]:
        labels = np.array([*class_names, ""])[labels]
    return list_rows(ImageList(_EncodedImages(content, np.append(0, sizes.cumsum())), key), labels)


def list_splits(source: str) -> SourceListing:
    """Lists a `tfds:NAME` source, and downloads it first if it is not prepared."""
    builder = _load_builder(source)
    groups: dict[str | None, list[str]] = {}
    for name in sorted(builder.info.splits, key=lambda name: parse_split_name(name) == POOL):
        split = parse_split_name(name) if name.isalpha() else None
        groups.setdefault(TRAIN if split == POOL else split, []).append(name)
    splits = {
        split: _list_split(source, builder, names) for split, names in groups.items() if split
    }
    return SourceListing(splits, {UNUSED_SPLITS: groups.get(None, [])})
