"""Writes a trained model to its workdir, and loads it from there."""

import dataclasses
import functools
from pathlib import Path

import jax
from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue, PathLike, PyTree
from ssl_cotrain.configuration.loader import (
    FlatConfig,
    flatten_config,
    get_config,
    resolve_references,
    unflatten_config,
)
from ssl_cotrain.configuration.schema import SETTINGS, get_setting
from ssl_cotrain.data.pixel_range import PixelRange
from ssl_cotrain.errors import UserError
from ssl_cotrain.evaluation.certified_threshold import read_certified_threshold
from ssl_cotrain.evaluation.ood_detection import OodDetector
from ssl_cotrain.models.classifier import init_classifier
from ssl_cotrain.pipeline import runtime
from ssl_cotrain.pipeline.fingerprint import BACKBONE_KEY, is_user_code
from ssl_cotrain.pipeline.trained_model import Model, build_encoder, get_final_threshold
from ssl_cotrain.storage.checkpoint import load_arrays, restore_tree, save_arrays
from ssl_cotrain.storage.workdir import MODEL_FILE, RESULT_FILE, RunRecord, read_record


def save_model(model: Model, path: Path) -> None:
    """Writes the model's arrays. Its config is in the `config.json` beside them."""
    metadata = {
        "classes": model.classes,
        "shape": model.encoder.shape,
        "temperature": model.temperature,
        "acceptance_threshold": model.acceptance_threshold,
        "pixel_range": model.pixel_range and [model.pixel_range.low, model.pixel_range.high],
        "backbones": model.encoder.digests,
    }
    arrays: PyTree = {"views": model.variables, "pretext": model.encoder.pretext}
    if model.ood_detector:
        arrays["ood_detector"] = model.ood_detector.to_arrays()
    save_arrays(path, arrays, metadata)


def get_stored_values(record: RunRecord) -> FlatConfig:
    """Returns a stored run's resolved config by dotted key. A user's code is there by name only."""
    absent_values = {
        key: setting.value_if_absent if setting.is_adaptive else setting.default
        for key, setting in SETTINGS.items()
    }
    return absent_values | flatten_config(record["config"])


def _get_user_backbone(workdir: Path, config: ConfigDict | PathLike | None) -> ConfigValue:
    if config is None:
        raise UserError(
            f"{workdir} was trained with your own Flax module, and loading runs no stored code. "
            "Pass the config that defines it: --config=FILE.py, or load(workdir, config=...)."
        )
    config = config if isinstance(config, ConfigDict) else get_config(config)
    backbone = resolve_references(config)[BACKBONE_KEY]
    if isinstance(backbone, str):
        raise UserError(
            f"That config's model.backbone is not the module that {workdir} was trained with."
        )
    return backbone


def _replace_user_code(key: str, stored: ConfigValue) -> ConfigValue:
    """Prediction runs none of a user's training code, but the number of pretext tasks matters."""
    setting = get_setting(key)
    if setting.item_type and setting.choices:
        return setting.choices[:1] * len(stored)
    return setting.default


def _to_tuple(tree: dict[str, PyTree]) -> tuple[PyTree, ...]:
    return tuple(tree[str(index)] for index in range(len(tree)))


def load(
    workdir: PathLike, config: ConfigDict | PathLike | None = None, passes: int | None = None
) -> Model:
    """Loads a finished run's model.

    Args:
        workdir: The run's workdir.
        config: Required for a user's own module, because no code is ever run from a workdir.
        passes: MC-dropout passes to average, in place of the run's `predict.passes`.

    Returns:
        The model. It accepts by the threshold that `audit --precision` certified, if there is one.
    """
    runtime.configure_runtime()
    workdir = Path(workdir)
    stored = get_stored_values(read_record(workdir))
    if not (workdir / RESULT_FILE).exists():
        raise UserError(
            f"The run in {workdir} has not finished. Repeat its train command to resume."
        )
    values = stored | {k: _replace_user_code(k, v) for k, v in stored.items() if is_user_code(v)}
    if has_user_backbone := is_user_code(stored[BACKBONE_KEY]):
        values[BACKBONE_KEY] = _get_user_backbone(workdir, config)
    if passes is not None:
        values["predict.passes"] = passes
    run_config = unflatten_config(values)

    arrays, metadata = load_arrays(workdir / MODEL_FILE)
    encoder = build_encoder(run_config, tuple(metadata["shape"]), metadata["backbones"])
    encoder = dataclasses.replace(encoder, pretext=_to_tuple(arrays.get("pretext", {})))
    if encoder.frozen and encoder.digests != metadata["backbones"]:
        raise UserError(
            f"The weights of {run_config.model.backbone} are not those that {workdir} was trained on."
        )
    variables = _to_tuple(arrays["views"])
    if (threshold := read_certified_threshold(workdir)) is None:
        threshold = metadata.get("acceptance_threshold", get_final_threshold(run_config))
    stored_range = metadata.get("pixel_range")
    model = Model(
        run_config,
        metadata["classes"],
        encoder,
        variables,
        metadata["temperature"],
        threshold,
        stored_range and PixelRange(*stored_range),
        OodDetector.from_arrays(arrays["ood_detector"]) if "ood_detector" in arrays else None,
    )
    if has_user_backbone:
        _check_variable_shapes(model, workdir / MODEL_FILE)
    model.check_dropout("predict.passes", run_config.predict.passes)
    return model


def _check_variable_shapes(model: Model, path: Path) -> None:
    example = model.encoder.make_example_inputs()
    for view, variables in zip(model.predictor.views, model.variables, strict=True):
        expected = jax.eval_shape(
            functools.partial(init_classifier, view), jax.random.key(0), example
        )
        restore_tree(expected, variables, path)
