"""Writes `config.json`, which ties a workdir to one run."""

import importlib.metadata
from pathlib import Path

from ssl_cotrain.array_types import Json
from ssl_cotrain.configuration.loader import flatten_config
from ssl_cotrain.errors import UserError, format_truncated_list
from ssl_cotrain.pipeline.data_loading import write_data
from ssl_cotrain.pipeline.fingerprint import describe_base_config, serialize_value
from ssl_cotrain.pipeline.run_plan import RunPlan
from ssl_cotrain.storage.atomic import write_json
from ssl_cotrain.storage.workdir import (
    CONFIG_FILE,
    FORMAT_VERSION,
    check_no_foreign_files,
    read_record,
)

_RECORDED_PACKAGES = ("ssl_cotrain", "jax", "jaxlib", "flax", "optax", "numpy")


def check_workdir(plan: RunPlan, workdir: Path) -> None:
    """Raises a `UserError` if `workdir` holds another run, or files that a run would overwrite."""
    if not (workdir / CONFIG_FILE).exists():
        check_no_foreign_files(workdir)
    elif changes := plan.find_changes(read_record(workdir)):
        raise UserError(
            f"{workdir} holds a different run: {format_truncated_list(changes)}. "
            "Choose another workdir."
        )


def write_record(plan: RunPlan, workdir: Path) -> None:
    """Writes the resolved config, the package versions and the fingerprint."""
    sections: dict[str, Json] = {}
    for key, value in flatten_config(plan.config).items():
        section, _, name = key.rpartition(".")
        node = sections.setdefault(section, {}) if section else sections
        node[name] = serialize_value(value)
    base = plan.requested_config.base
    record = {
        "format_version": FORMAT_VERSION,
        "config": sections,
        "versions": {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES},
        "identity": plan.fingerprint,
        "requested_backbone": serialize_value(plan.requested_config.model.backbone),
        "base_configs": {base: describe_base_config(base)} if base else {},
        **write_data(plan.data, workdir),
    }
    write_json(workdir / CONFIG_FILE, record)
