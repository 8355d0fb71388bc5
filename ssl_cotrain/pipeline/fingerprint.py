"""Decides whether a stored run is the requested one: the same config, data and user code."""

from collections.abc import Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue, Json
from ssl_cotrain.configuration.loader import flatten_config, get_config
from ssl_cotrain.configuration.schema import SETTINGS
from ssl_cotrain.pipeline.code_hash import SCALAR_TYPES, hash_object
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.storage.workdir import FORMAT_VERSION, RunRecord

# These change no result: where the data is, whose content is hashed, and how steps are dispatched.
IGNORED_KEYS = frozenset(
    {"base", "data.source", "data.labels", "data.classes", "data.test", "train.fused_steps"}
)
# The stored names of the fingerprint's entries that are not config keys.
DATA_ENTRY, SOURCE_RUN_ENTRY = "the data", "--from"
BACKBONE_KEY = "model.backbone"

_CODE_PREFIX = "code:"
_RUN_ID_LENGTH = 8

Fingerprint = dict[str, Json]


class Change(NamedTuple):
    """An entry in which a stored run differs from the requested one."""

    key: str
    stored: Json
    requested: Json

    def __str__(self) -> str:
        return f"{self.key} was {self.stored!r} and is now {self.requested!r}"


def serialize_value(value: ConfigValue, format_version: int = FORMAT_VERSION) -> Json:
    """Returns a config value as JSON. A user's object becomes its name and a hash, not its code."""
    if isinstance(value, SCALAR_TYPES):
        return value
    if type(value) in (tuple, list):
        return [serialize_value(item, format_version) for item in value]
    if isinstance(value, Mapping):
        return {name: serialize_value(item, format_version) for name, item in value.items()}
    function = getattr(value, "score", value)
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return f"{_CODE_PREFIX}{name}:{hash_object(value, format_version)}"


def is_user_code(stored: Json) -> bool:
    """Returns whether a value from `serialize_value` stands for, or contains, a user's object."""
    if isinstance(stored, list | dict):
        return any(map(is_user_code, stored.values() if isinstance(stored, dict) else stored))
    return isinstance(stored, str) and stored.startswith(_CODE_PREFIX)


def compute_fingerprint(config: ConfigDict, format_version: int = FORMAT_VERSION) -> Fingerprint:
    """Returns the config's serialized values by dotted key, without those that change no result."""
    values = flatten_config(config).items()
    return {k: serialize_value(v, format_version) for k, v in values if k not in IGNORED_KEYS}


def _get_entry(fingerprint: Fingerprint, key: str) -> Json:
    """A key that is absent, as one that was added later, has its base value."""
    if key in fingerprint or key not in SETTINGS:
        return fingerprint.get(key)
    return serialize_value(SETTINGS[key].default)


def omit_base_values(fingerprint: Fingerprint) -> Fingerprint:
    """Returns the entries that differ from their key's base value, sorted by key."""
    return {
        key: value for key, value in sorted(fingerprint.items()) if value != _get_entry({}, key)
    }


def compute_run_id(fingerprint: Fingerprint) -> str:
    """Returns a short hash, which a new config key does not change while it has its base value."""
    return compute_digest(omit_base_values(fingerprint))[:_RUN_ID_LENGTH]


def describe_base_config(name: str) -> Fingerprint:
    """Returns what the shipped config `name` sets in this release."""
    return omit_base_values(compute_fingerprint(get_config(name)))


def find_changes(stored: Fingerprint, requested: Fingerprint) -> list[Change]:
    """Returns the entries in which two fingerprints differ, sorted by key."""
    keys = sorted(stored.keys() | requested.keys())
    entries = (Change(key, _get_entry(stored, key), _get_entry(requested, key)) for key in keys)
    return [entry for entry in entries if entry.stored != entry.requested]


class ConfigComparison(NamedTuple):
    """How a stored run's config differs from the requested one.

    Attributes:
        by_user: Differences that make it another run.
        by_release: Differences that exist only because the shipped config has been redefined.
    """

    by_user: list[Change]
    by_release: list[Change]


def compare_configs(record: RunRecord, config: ConfigDict) -> ConfigComparison:
    """Compares the config that a stored run requested with `config`."""
    stored = {
        key: value
        for key, value in record["identity"].items()
        if key not in (DATA_ENTRY, SOURCE_RUN_ENTRY)
    }
    stored[BACKBONE_KEY] = record["requested_backbone"]
    changes = find_changes(stored, compute_fingerprint(config, record["format_version"]))
    redefinitions = []
    if changes and config.base in record["base_configs"]:
        stored_definition = record["base_configs"][config.base]
        redefinitions = find_changes(stored_definition, describe_base_config(config.base))
    return ConfigComparison(
        by_user=[change for change in changes if change not in redefinitions],
        by_release=[change for change in changes if change in redefinitions],
    )
