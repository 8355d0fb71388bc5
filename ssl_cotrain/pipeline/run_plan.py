"""Resolves the config and loads the data: everything about a run that is known before training."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import jax
from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue, PathLike
from ssl_cotrain.builders.auto_config import adapt_to_data, adapt_to_shape
from ssl_cotrain.builders.cotraining_builder import resolve_cotraining_config
from ssl_cotrain.builders.method_builder import build_criterion, resolve_thresholds
from ssl_cotrain.builders.model_builder import (
    BACKBONE_NAMES,
    is_frozen,
    is_pretrained,
    resolve_backbone_per_view,
)
from ssl_cotrain.builders.presets import COTRAINING_BACKBONES
from ssl_cotrain.builders.validation import validate_config
from ssl_cotrain.configuration.loader import (
    map_parts,
    override_config,
    resolve_references,
    unflatten_config,
)
from ssl_cotrain.data import sources
from ssl_cotrain.data.dataset import Dataset
from ssl_cotrain.features.encoder import Encoder
from ssl_cotrain.pipeline import runtime
from ssl_cotrain.pipeline.data_loading import LoadedData, load_data, open_data
from ssl_cotrain.pipeline.fingerprint import (
    BACKBONE_KEY,
    DATA_ENTRY,
    IGNORED_KEYS,
    SOURCE_RUN_ENTRY,
    Change,
    Fingerprint,
    compare_configs,
    compute_fingerprint,
    compute_run_id,
    is_user_code,
)
from ssl_cotrain.pipeline.stored_model import get_stored_values, load
from ssl_cotrain.pipeline.trained_model import Model, build_encoder
from ssl_cotrain.pipeline.user_parameters import bind_user_values
from ssl_cotrain.pipeline.warm_start import inherit_model_config
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.storage.workdir import (
    CONFIG_FILE,
    MODEL_FILE,
    SUGGESTIONS_FILE,
    RunRecord,
    has_training_state,
    read_record,
)


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """A run that is ready to train.

    Attributes:
        requested_config: The user's config, with each `FILE.py:name` loaded.
        config: The same with every adaptive key filled in; for a stored run, its stored config.
        data: The dataset, and where its labels came from.
        encoder: The frozen networks, without the pretext ones, which are still to be trained.
        start_from: The workdir of the run to warm-start from.
        source_model: That run's model.
        source_model_digest: A hash of that model's file.
        workdir: The existing workdir that holds this run, if `plan_run` found one.
        has_outdated_definition: Whether that run's shipped config has since been redefined.
    """

    requested_config: ConfigDict
    config: ConfigDict
    data: LoadedData
    encoder: Encoder
    start_from: Path | None = None
    source_model: Model | None = None
    source_model_digest: str | None = None
    workdir: Path | None = None
    has_outdated_definition: bool = False

    @property
    def dataset(self) -> Dataset:
        """The images, their labels and their splits."""
        return self.data.dataset

    @property
    def uses_class_names(self) -> bool:
        """Whether a text tower turns the class names into a prior."""
        is_requested = (
            self.config.model.use_class_names and self.config.train.solver == "cotraining"
        )
        return is_requested and self.encoder.has_text_tower

    @property
    def is_trainable(self) -> bool:
        """Whether there are labels, or at least class names, to train from."""
        has_labels = len(self.dataset.labeled_indices) > 0
        return has_labels or (self.uses_class_names and bool(self.dataset.classes))

    @functools.cached_property
    def input_digests(self) -> Fingerprint:
        """Hashes of the data, of the source model, and of any pretrained weights."""
        digests: Fingerprint = {
            DATA_ENTRY: self.dataset.compute_digest(),
            SOURCE_RUN_ENTRY: self.source_model_digest,
        }
        return digests | ({BACKBONE_KEY: self.encoder.digests} if self.encoder.digests else {})

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """Everything that determines the run's result."""
        return compute_fingerprint(self.requested_config) | self.input_digests

    @property
    def run_id(self) -> str:
        """A short hash of the fingerprint, for the name of a new workdir."""
        return compute_run_id(self.fingerprint)

    def find_changes(self, record: RunRecord) -> list[Change]:
        """Returns what makes the run that `record` describes another run than this one."""
        # Pretrained weights count by their content, whatever name or path they were given by.
        config_changes = compare_configs(record, self.requested_config).by_user
        changes = [change for change in config_changes if change.key not in self.input_digests]
        return changes + [
            Change(key, record["identity"][key], digest)
            for key, digest in self.input_digests.items()
            if record["identity"][key] != digest
        ]


def _make_path_absolute(backbone: ConfigValue) -> ConfigValue:
    is_directory = isinstance(backbone, str) and os.path.isdir(backbone)
    return (
        os.path.abspath(backbone) if is_directory and backbone not in BACKBONE_NAMES else backbone
    )


def resolve_config(config: ConfigDict, combine: bool = True) -> ConfigDict:
    """Loads what a config refers to, and validates it.

    Args:
        config: As the user gave it.
        combine: Whether to check also that its keys can be combined.

    Returns:
        A copy with each `FILE.py:name` replaced by its object, and as many views as it needs.
    """
    runtime.configure_runtime()
    values = bind_user_values(resolve_references(override_config(config)))
    values[BACKBONE_KEY] = map_parts(_make_path_absolute, values[BACKBONE_KEY])
    config = resolve_backbone_per_view(unflatten_config(values))
    config = override_config(config, resolve_thresholds(config.select))
    config.model.views = max(config.model.views, build_criterion(config.select).views)
    is_pretrained(config.model.backbone)  # Rejects an unknown name.
    if combine:
        validate_config(config)
    return config


def _load_source_model(start_from: Path | None, config: ConfigDict) -> Model | None:
    if start_from is None:
        return None
    # A run with no labels leaves suggestions and no model, but its data can still be built on.
    has_only_suggestions = (start_from / SUGGESTIONS_FILE).exists() and not has_training_state(
        start_from
    )
    return None if has_only_suggestions else load(start_from, config)


def _needs_text_tower(requested_config: ConfigDict, config: ConfigDict) -> bool:
    """Whether `auto` chose to train from scratch, where the config could train from class names."""
    model = requested_config.model
    can_use_names = model.use_class_names and requested_config.train.solver != "gradient"
    return can_use_names and model.backbone == "auto" and config.model.backbone == model.scratch


def plan_without_weights(
    requested_config: ConfigDict,
    config: ConfigDict,
    start_from: Path | None,
    source: sources.SplitListings | None = None,
) -> RunPlan:
    """Loads the source model and the data, and adapts the config to them. Nothing is downloaded.

    Args:
        requested_config: From `resolve_config`.
        config: The same, or a stored run's resolved config.
        start_from: The workdir of a run to warm-start from.
        source: Images and labels, in place of those of `data.source`.

    Returns:
        A plan whose encoder has no backbones yet, unless it is the source model's.
    """
    source_model, source_model_digest = _load_source_model(start_from, config), None
    if start_from and source_model:
        source_model_digest = compute_digest((start_from / MODEL_FILE).read_bytes())
        config = inherit_model_config(config, source_model)
    opened = open_data(config, start_from, source)
    if source_model:
        encoder = source_model.encoder
    else:
        config, shape = adapt_to_shape(config, opened.get_native_shape())
        encoder = Encoder(shape)
    data = load_data(opened, encoder.shape)
    has_only_names = data.dataset.classes and not len(data.dataset.labeled_indices)
    if has_only_names and not source_model and _needs_text_tower(requested_config, config):
        # Even small images then need a pretrained backbone.
        config = override_config(requested_config, {BACKBONE_KEY: COTRAINING_BACKBONES})
        return plan_without_weights(requested_config, config, start_from, source)
    config = override_config(config, {"data.num_labels": data.num_labels})
    config = adapt_to_data(config, data.dataset, jax.default_backend())
    config = resolve_cotraining_config(
        config, on_vectors=len(encoder.shape) == 1 or is_frozen(config)
    )
    return RunPlan(
        requested_config, config, data, encoder, start_from, source_model, source_model_digest
    )


def _add_weights(plan: RunPlan, record: RunRecord | None = None) -> RunPlan:
    if plan.source_model:
        return plan
    stored = record and record["identity"][BACKBONE_KEY]
    digests = stored if isinstance(stored, list) else ()
    return dataclasses.replace(
        plan, encoder=build_encoder(plan.config, plan.encoder.shape, digests)
    )


def _apply_stored_config(config: ConfigDict, record: RunRecord) -> ConfigDict:
    """Returns the config that a stored run trains with, whatever this hardware or release chooses."""
    values = {
        key: value
        for key, value in get_stored_values(record).items()
        if key not in IGNORED_KEYS and not is_user_code(value)
    }
    if compare_configs(record, config).by_user:  # Only the backbone's name or path can differ here.
        values.pop(BACKBONE_KEY, None)
    return override_config(config, values)


def plan_run(
    config: ConfigDict,
    start_from: PathLike | None = None,
    *,
    workdirs: Iterable[Path] = (),
    source: sources.SplitListings | None = None,
) -> RunPlan:
    """Resolves the config and loads the data.

    Args:
        config: As the user gave it.
        start_from: A finished run to warm-start from.
        workdirs: Directories that may already hold this run.
        source: Images and labels, in place of those of `data.source`.

    Returns:
        The plan of the first of `workdirs` that holds this run, or else that of a new run.
    """
    config = resolve_config(config)
    source_workdir = None if start_from is None else Path(start_from)
    for workdir in workdirs:
        if not (workdir / CONFIG_FILE).exists():
            continue
        record = read_record(workdir)
        comparison = compare_configs(record, config)
        if any(change.key != BACKBONE_KEY for change in comparison.by_user):
            continue
        # A login node may have initialized the workdir, with sizes that suit no accelerator.
        has_started = has_training_state(workdir)
        run_config = _apply_stored_config(config, record) if has_started else config
        plan = _add_weights(
            plan_without_weights(config, run_config, source_workdir, source), record
        )
        if not plan.find_changes(record):
            is_redefined = has_started and bool(comparison.by_release)
            return dataclasses.replace(plan, workdir=workdir, has_outdated_definition=is_redefined)
    return _add_weights(plan_without_weights(config, config, source_workdir, source))
