"""Merges a run's given and predicted labels, and formats them for other tools."""

import base64
import io
import logging
import os
import re
import shutil
import unicodedata
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ssl_cotrain.array_types import ClassName, Json
from ssl_cotrain.data.class_names import NONE_ANSWER
from ssl_cotrain.data.label_table import read_columns
from ssl_cotrain.data.run_images import RunImages
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.evaluation.certified_threshold import apply_certified_threshold
from ssl_cotrain.storage.workdir import LABELS_FILE

if TYPE_CHECKING:
    from ssl_cotrain.pipeline.trained_model import Model

log = logging.getLogger(__name__)

HUMAN, MODEL = "human", "model"
_UNLABELED_DIRECTORY = "unlabelled"
# What Linux, macOS or Windows forbids in a name, or treats as hidden or as a device.
_UNSAFE_NAME_PART = re.compile(
    r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]\Z|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)).', re.IGNORECASE
)
_MAX_NAME_BYTES = 200  # Leaves room for a counter and an extension within the usual 255.
_MAX_ARRAY_IMAGE_SIDE = 2**16  # Large enough that no image is reduced.


class LabelRow(NamedTuple):
    """One training image. The fields are the columns of `--format=csv`."""

    id: str
    label: str
    confidence: float
    accepted: bool
    source: str


def _make_model_rows(
    ids: Sequence[str], labels: Sequence[ClassName], confidence: np.ndarray, accepted: np.ndarray
) -> dict[str, LabelRow]:
    columns = ids, map(str, labels), confidence.tolist(), accepted.tolist(), [MODEL] * len(ids)
    return {row.id: row for row in map(LabelRow, *columns)}


def collect_labels(
    workdir: Path, images: RunImages, load_model: Callable[[], "Model"]
) -> list[LabelRow]:
    """Labels every training image.

    Args:
        workdir: A finished run.
        images: Its training images.
        load_model: Called only if some images were in neither the labelled set nor the pool.

    Returns:
        One row for each of `images.ids`.
    """
    pool = read_columns(workdir / LABELS_FILE, ("id", "label", "confidence", "accepted"))
    confidence = np.array(pool["confidence"], float)
    accepted = np.array([text.lower() == "true" for text in pool["accepted"]], bool)
    ood_texts = pool.get("ood_score", [""] * len(confidence))  # Format version 1 has no column.
    ood_scores = np.array([text or "nan" for text in ood_texts], float)
    accepted = apply_certified_threshold(workdir, confidence, accepted, ood_scores)
    rows = _make_model_rows(pool["id"], pool["label"], confidence, accepted)
    for image_id, label in images.labels.items():
        rows[image_id] = LabelRow(image_id, str(label), 1.0, True, HUMAN)
    for image_id in images.no_class_ids:
        rows[image_id] = LabelRow(image_id, NONE_ANSWER, 1.0, False, HUMAN)

    if remaining_ids := [image_id for image_id in images.ids if image_id not in rows]:
        new = load_model().label(images.read_image_set(remaining_ids))
        rows |= _make_model_rows(remaining_ids, new.labels.tolist(), new.confidence, new.accepted)
    return [rows[image_id] for image_id in images.ids]


class NameAllocator:
    """Makes names safe and distinct within one directory, on any common file system."""

    def __init__(self) -> None:
        self._used_keys: set[str] = set()
        self._counts: dict[str, int] = {}

    def allocate_name(self, stem: str, suffix: str = "") -> str:
        """Returns `stem + suffix`, with unsafe characters as `%XX` and a counter if it is taken."""
        stem, suffix = _escape_name(stem) or "_", suffix and "." + _escape_name(suffix[1:])
        name, key = stem + suffix, _get_name_key(stem + suffix)
        while _get_name_key(name) in self._used_keys:
            self._counts[key] = self._counts.get(key, 1) + 1
            name = f"{stem}-{self._counts[key]}{suffix}"
        self._used_keys.add(_get_name_key(name))
        return name


def _escape_name(name: str) -> str:
    name = name.encode(errors="replace").decode()  # A file name's bytes need not be UTF-8.
    name = _UNSAFE_NAME_PART.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").rstrip(". ")


def _get_name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _encode_png(images: RunImages, image_id: str) -> bytes:
    image = images.read_image(image_id, _MAX_ARRAY_IMAGE_SIDE)
    if image is None:
        raise UserError("This run was trained on vectors, so it has no images. Use --format=csv.")
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def _create_class_directories(directory: Path, classes: Sequence[ClassName]) -> dict[str, Path]:
    allocator = NameAllocator()
    allocator.allocate_name(_UNLABELED_DIRECTORY)
    paths = {name: directory / allocator.allocate_name(name) for name in map(str, classes)}
    renames = [f"{name!r} as {path.name}" for name, path in paths.items() if path.name != name]
    if renames:
        log.warning("Not valid as directory names: wrote %s.", format_truncated_list(renames))
    for path in paths.values():
        path.mkdir()
    return paths


def write_image_directories(directory: Path, rows: Sequence[LabelRow], images: RunImages) -> None:
    """Copies each accepted image to its class's directory, and the others to `unlabelled/`.

    Args:
        directory: An empty directory.
        rows: From `collect_labels`.
        images: The run's images. Those from arrays are written as PNG.
    """
    images.read_image_set(images.ids)  # Rejects a file that is no longer the labelled image.
    accepted_labels = dict.fromkeys(row.label for row in rows if row.accepted)
    class_paths = _create_class_directories(directory, sorted(accepted_labels))
    allocators: dict[Path, NameAllocator] = {}
    for row in rows:
        parent = class_paths[row.label] if row.accepted else directory / _UNLABELED_DIRECTORY
        if parent not in allocators:
            parent.mkdir(exist_ok=True)
            allocators[parent] = NameAllocator()
        allocate_name = allocators[parent].allocate_name
        if source := images.get_path(row.id):
            shutil.copyfile(source, parent / allocate_name(source.stem, source.suffix))
        else:
            (parent / allocate_name(row.id, ".png")).write_bytes(_encode_png(images, row.id))


def _make_image_urls(image_ids: Sequence[str], images: RunImages) -> dict[str, str]:
    """Returns Label Studio's local-files URL for each file, and a data URL for each array."""
    paths = {
        image_id: Path(os.path.abspath(path))
        for image_id in images.ids
        if (path := images.get_path(image_id))
    }
    if paths:
        # Label Studio serves only a subdirectory of its document root.
        data_directory = Path(os.path.commonpath([path.parent for path in paths.values()]))
        log.info(
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s, and add %s as local source storage.",
            data_directory.parent,
            data_directory,
        )

    def make_url(image_id: str) -> str:
        if image_id not in paths:
            content = base64.b64encode(_encode_png(images, image_id)).decode()
            return f"data:image/png;base64,{content}"
        relative_path = paths[image_id].relative_to(data_directory.parent).as_posix()
        return f"/data/local-files/?d={urllib.parse.quote(os.fsencode(relative_path))}"

    return {image_id: make_url(image_id) for image_id in image_ids}


def build_label_studio_tasks(rows: Sequence[LabelRow], images: RunImages) -> list[Json]:
    """Returns one task for each image that the model labelled, with its label as a prediction."""
    rows = [row for row in rows if row.source == MODEL]
    urls = _make_image_urls([row.id for row in rows], images)
    # The names in Label Studio's template for image classification.
    control = {"from_name": "choice", "to_name": "image", "type": "choices"}
    return [
        {
            "data": {"image": urls[row.id], "file": row.id, "accepted": row.accepted},
            "predictions": [
                {
                    "model_version": "ssl_cotrain",
                    "score": row.confidence,
                    "result": [{**control, "value": {"choices": [row.label]}}],
                }
            ],
        }
        for row in rows
    ]
