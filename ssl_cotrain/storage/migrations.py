"""Fills in what the records of earlier format versions lack. Stored files are never rewritten."""

import functools
from pathlib import Path

from ssl_cotrain.array_types import Json
from ssl_cotrain.storage.atomic import read_json

# What each shipped config set when version 1 was released. `name:argument` lists only what differs
# from `name`.
_VERSION_1_CONFIGS = Path(__file__).with_name("version_1_configs.json")
_VERSION_1_AUTO_BACKBONE = "facebook/dinov2-small"


@functools.cache
def _read_version_1_configs() -> dict[str, dict[str, Json]]:
    configs = read_json(_VERSION_1_CONFIGS)
    return {name: configs[name.partition(":")[0]] | values for name, values in configs.items()}


def migrate_record(record: dict[str, Json]) -> dict[str, Json]:
    """Returns the content of a `config.json` with every field of the current format."""
    if record["format_version"] > 1:
        return record
    backbone = record["identity"]["model.backbone"]
    if isinstance(backbone, list):  # Digests of pretrained weights replaced the requested name.
        backbone = record["config"]["model"]["backbone"]
        backbone = "auto" if backbone == _VERSION_1_AUTO_BACKBONE else backbone
    # Version 1 does not say which shipped config a run derives from, so it may be any of them.
    return {"requested_backbone": backbone, "base_configs": _read_version_1_configs(), **record}
