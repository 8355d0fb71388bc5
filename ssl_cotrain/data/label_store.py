"""Every label that a run and its source runs were given, keyed by image content."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ssl_cotrain.array_types import ClassName, Json
from ssl_cotrain.data.class_names import SKIP_ANSWER, get_class_key
from ssl_cotrain.data.image_decoding import Shape
from ssl_cotrain.data.layout import TRAIN
from ssl_cotrain.data.pixel_range import PixelRange
from ssl_cotrain.errors import UserError
from ssl_cotrain.storage.atomic import read_json, write_text
from ssl_cotrain.storage.workdir import FORMAT_VERSION, check_version

LABEL_STORE_FILE = "label_store.json"
# The split of a table's label that a benchmark split draws from, and that may stay hidden.
BENCHMARK = "benchmark"
_FILE_DIGEST_LENGTH = 20


class LabelRecord(NamedTuple):
    """One label, as it was given.

    Attributes:
        digest: The image's content, as in `ImageSet.digests`.
        label: A class, `(none)` or `(skip)`.
        order: A higher one is newer. Labels that were given together have the same.
        source: The table, or the source whose directories or arrays held the label.
        image_id: The image's id at the time.
        is_from_table: Whether `source` is a table.
        split: `train`, `validation`, `test` or `BENCHMARK`.
        file_digest: For a table's label, a hash of the image file. It identifies the image if
            another version of a decoder gives other pixels.
    """

    digest: int
    label: ClassName
    order: int
    source: str
    image_id: str
    is_from_table: bool = False
    split: str = TRAIN
    file_digest: str = ""


class StoredImage(NamedTuple):
    """One of a run's training images.

    Attributes:
        image_id: Its id in the run's tables.
        digest: Its content.
        stage_index: Which of the run's stages it comes from.
        label: The class that it was trained with, `(none)`, or None in the pool.
    """

    image_id: str
    digest: int
    stage_index: int
    label: ClassName | None


@dataclasses.dataclass(frozen=True)
class LabelStore:
    """What a later run needs to carry this one's labels over to the same images.

    Attributes:
        shape: The shape at which the digests were computed.
        pixel_range: The range with which they were.
        classes: The run's classes.
        declared_classes: The value of `--classes`: descriptions by name.
        records: All labels, oldest first. None is ever removed.
        source_labels: For each digest, the class keys that directories or arrays last gave it. They
            become a record only when they change, so that they never override a later correction.
        images: The run's training images, by which the ids of its review tables are resolved.
    """

    shape: Shape = ()
    pixel_range: PixelRange | None = None
    classes: tuple[ClassName, ...] = ()
    declared_classes: dict[str, str] = dataclasses.field(default_factory=dict)
    records: tuple[LabelRecord, ...] = ()
    source_labels: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    images: tuple[StoredImage, ...] = ()

    @property
    def next_order(self) -> int:
        """An order above that of every record."""
        return max((record.order for record in self.records), default=-1) + 1

    def replace_digests(self, new_digests: Mapping[int, int]) -> "LabelStore":
        """Returns the store with each digest that is a key of `new_digests` replaced."""
        if not new_digests:
            return self
        return dataclasses.replace(
            self,
            records=tuple(
                r._replace(digest=new_digests.get(r.digest, r.digest)) for r in self.records
            ),
            source_labels={new_digests.get(d, d): keys for d, keys in self.source_labels.items()},
            images=tuple(
                i._replace(digest=new_digests.get(i.digest, i.digest)) for i in self.images
            ),
        )

    def rename_classes(self, new_names: Mapping[ClassName, ClassName]) -> "LabelStore":
        """Returns the store with each label that is a key of `new_names` replaced."""
        new_keys = {get_class_key(old): get_class_key(new) for old, new in new_names.items()}
        return dataclasses.replace(
            self,
            records=tuple(r._replace(label=new_names.get(r.label, r.label)) for r in self.records),
            source_labels={
                d: [new_keys.get(key, key) for key in keys]
                for d, keys in self.source_labels.items()
            },
        )


def group_records(records: Iterable[LabelRecord]) -> dict[int, list[LabelRecord]]:
    """Returns the records other than `(skip)` by digest, oldest first."""
    groups = collections.defaultdict(list)
    for record in sorted(records, key=lambda record: record.order):
        if record.label != SKIP_ANSWER:
            groups[record.digest].append(record)
    return dict(groups)


def compute_file_digest(path: Path) -> str:
    """Returns a hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_FILE_DIGEST_LENGTH]


def _format_digest(digest: int) -> str:
    return f"{digest:016x}"  # Many JSON readers round 64-bit integers.


def _parse_digest(text: str) -> int:
    return int(text, 16)


def _serialize_store(store: LabelStore) -> Json:
    return {
        "format_version": FORMAT_VERSION,
        "shape": store.shape,
        "pixel_range": store.pixel_range,
        "classes": store.classes,
        "declared_classes": store.declared_classes,
        "labels": [
            {
                "digest": _format_digest(record.digest),
                "label": record.label,
                "order": record.order,
                "source": record.source,
                "id": record.image_id,
                "is_from_table": record.is_from_table,
                "split": record.split,
                "file_digest": record.file_digest,
            }
            for record in store.records
        ],
        "source_labels": {_format_digest(d): keys for d, keys in store.source_labels.items()},
        "images": {
            "id": [image.image_id for image in store.images],
            "digest": [_format_digest(image.digest) for image in store.images],
            "stage": [image.stage_index for image in store.images],
            "label": [image.label for image in store.images],
        },
    }


def _deserialize_store(content: Json) -> LabelStore:
    images = content["images"]
    digests = map(_parse_digest, images["digest"])
    return LabelStore(
        tuple(content["shape"]),
        content["pixel_range"] and PixelRange(*content["pixel_range"]),
        tuple(content["classes"]),
        content["declared_classes"],
        tuple(
            LabelRecord(
                _parse_digest(row["digest"]),
                *(row["label"], row["order"], row["source"], row["id"]),
                *(row["is_from_table"], row["split"], row["file_digest"]),
            )
            for row in content["labels"]
        ),
        {_parse_digest(digest): keys for digest, keys in content["source_labels"].items()},
        tuple(map(StoredImage, images["id"], digests, images["stage"], images["label"])),
    )


def read_label_store(workdir: Path) -> LabelStore:
    """Reads a workdir's store, or raises a `UserError` if it is missing or corrupt."""
    path = workdir / LABEL_STORE_FILE
    content = read_json(path)
    try:
        check_version(content["format_version"], path)
        return _deserialize_store(content)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is corrupt, or was not written by ssl_cotrain.") from error


def write_label_store(store: LabelStore, workdir: Path) -> None:
    """Writes a workdir's store. It replaces only another store."""
    path = workdir / LABEL_STORE_FILE
    if path.exists():
        read_label_store(workdir)
    write_text(path, json.dumps(_serialize_store(store), separators=(",", ":")) + "\n")
