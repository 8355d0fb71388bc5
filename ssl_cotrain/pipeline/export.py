"""Writes a finished run in a format that other tools read."""

import functools
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.data.run_images import open_run_images
from ssl_cotrain.data.sources import get_source_directory
from ssl_cotrain.data.stored_data import read_stored_data
from ssl_cotrain.errors import UserError, make_unknown_name_error
from ssl_cotrain.pipeline import export_labels
from ssl_cotrain.storage import outputs
from ssl_cotrain.storage.atomic import write_output
from ssl_cotrain.storage.csv_table import format_csv
from ssl_cotrain.storage.workdir import RESULT_FILE, read_record

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from ssl_cotrain.pipeline.trained_model import Model

# The formats that need no model then start without JAX.
ModelLoader = Callable[[], "Model"]


def _format_csv(workdir: Path, load_model: ModelLoader) -> str:
    rows = export_labels.collect_labels(workdir, open_run_images(workdir), load_model)
    return format_csv(export_labels.LabelRow._fields, rows)


def _format_label_studio(workdir: Path, load_model: ModelLoader) -> str:
    images = open_run_images(workdir)
    rows = export_labels.collect_labels(workdir, images, load_model)
    return json.dumps(export_labels.build_label_studio_tasks(rows, images), indent=1) + "\n"


def _format_embeddings(workdir: Path, load_model: ModelLoader) -> bytes:
    images, content = open_run_images(workdir), io.BytesIO()
    embeddings = load_model().embed(images.read_image_set(images.ids))
    np.savez(content, ids=np.array(images.ids, str), embeddings=embeddings)
    return content.getvalue()


def _format_onnx(workdir: Path, load_model: ModelLoader) -> bytes:
    from ssl_cotrain.pipeline.export_onnx import convert_to_onnx

    return convert_to_onnx(load_model())


_FILE_FORMATS: dict[str, Callable[[Path, ModelLoader], str | bytes]] = {
    "csv": _format_csv,
    "embeddings": _format_embeddings,
    "onnx": _format_onnx,
    "label-studio": _format_label_studio,
}
_DIRECTORY_FORMAT = "imagefolder"
FORMATS = (*_FILE_FORMATS, _DIRECTORY_FORMAT)


def _check_outside_data(workdir: Path, out: Path) -> None:
    for stage in read_stored_data(workdir).stages:
        directory = get_source_directory(stage.source)
        if directory and out.resolve().is_relative_to(directory.resolve()):
            raise UserError(
                f"{out} is inside the training data, {directory}, so a later run would read the "
                "model's labels as given ones. Choose another --out."
            )


def export(
    workdir: PathLike, format: str, out: PathLike, config: "ConfigDict | PathLike | None" = None
) -> Path:
    """Writes a finished run's labels, images, embeddings or model.

    Args:
        workdir: The run's workdir.
        format: `csv`, `imagefolder`, `embeddings`, `onnx` or `label-studio`.
        out: A file, or a directory for `imagefolder`. If it exists, it must be empty or an
            unchanged export in the same format.
        config: Required for a user's own module, as in `load`.

    Returns:
        `out`, as a path.
    """
    if format not in FORMATS:
        raise make_unknown_name_error("export format", format, FORMATS)
    workdir, out, command = Path(workdir), Path(out), f"export --format={format}"
    read_record(workdir)
    if not (workdir / RESULT_FILE).exists():
        raise UserError(f"The run in {workdir} has no trained model. Finish its train command.")
    outputs.check_output_path(out, command, is_directory=format == _DIRECTORY_FORMAT)

    @functools.cache
    def load_model() -> "Model":
        from ssl_cotrain.pipeline.stored_model import load

        return load(workdir, config)

    if format == _DIRECTORY_FORMAT:
        _check_outside_data(workdir, out)
        images = open_run_images(workdir)
        rows = export_labels.collect_labels(workdir, images, load_model)
        with outputs.replace_directory(out, command) as directory:
            export_labels.write_image_directories(directory, rows, images)
    else:
        content = _FILE_FORMATS[format](workdir, load_model)
        outputs.check_output_path(out, command)  # Computing the content may have taken minutes.
        write_output(out, content)
    outputs.record_output(out, command)
    return out
