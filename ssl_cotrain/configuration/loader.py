"""Finds, loads, overrides and validates configs."""

import ast
import importlib
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ml_collections import ConfigDict, FieldReference

from ssl_cotrain.array_types import ConfigValue, PathLike
from ssl_cotrain.configuration.schema import (
    SETTINGS,
    USER_SECTION,
    get_setting,
    is_user_key,
    validate_value,
)
from ssl_cotrain.configuration.setting import is_reference
from ssl_cotrain.configuration.user_files import execute_file, load_object, report_errors_by_line
from ssl_cotrain.errors import UserError, make_unknown_name_error

FlatConfig = dict[str, ConfigValue]  # Values by dotted key.

_SHIPPED_PACKAGE = "ssl_cotrain.configs"
_KEYWORDS = {"true": True, "false": False, "none": None, "auto": None}
_MAX_SLUG_LENGTH = 60


def list_shipped_configs() -> list[str]:
    """Returns the names of the shipped configs, sorted."""
    directories = importlib.import_module(_SHIPPED_PACKAGE).__path__
    return sorted(module.name for module in pkgutil.iter_modules(directories))


def unflatten_config(values: Mapping[str, ConfigValue]) -> ConfigDict:
    """Returns a locked config of the base values, overlaid by validated `values` by dotted key."""
    base_values = {key: setting.default for key, setting in SETTINGS.items()}
    sections: dict[str, ConfigValue] = {USER_SECTION: {}}
    for key, value in (base_values | dict(values)).items():
        section, _, name = key.rpartition(".")
        value, value_type = validate_value(key, value), get_setting(key).get_type()
        # Keys that take several types are checked by `validate_value` alone.
        field_type = value_type if value_type in (int, float, bool) else object
        node = sections.setdefault(section, {}) if section else sections
        node[name] = FieldReference(value, field_type=field_type)
    config = ConfigDict(sections).lock()
    config[USER_SECTION].unlock()
    return config


def _normalize_value(value: ConfigValue) -> ConfigValue:
    if isinstance(value, ConfigDict):
        return value.to_dict()
    if type(value) in (tuple, list):
        return type(value)(map(_normalize_value, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def flatten_config(config: ConfigDict | Mapping[str, ConfigValue]) -> FlatConfig:
    """Returns the values of a config, or of its stored form, by dotted key."""
    values: FlatConfig = {}
    for key, node in config.items():
        if isinstance(node, ConfigDict | Mapping):
            values |= {f"{key}.{name}": value for name, value in node.items()}
        else:
            values[key] = node
    return {key: _normalize_value(value) for key, value in values.items()}


def override_config(
    config: ConfigDict, values: Mapping[str, ConfigValue] | None = None
) -> ConfigDict:
    """Returns a validated copy of `config` with `values`, by dotted key, in place of its own."""
    if not isinstance(config, ConfigDict):
        raise UserError(
            f"A config must be a ConfigDict from get_config, got {type(config).__name__}."
        )
    overrides = {key: _normalize_value(value) for key, value in (values or {}).items()}
    return unflatten_config(flatten_config(config) | overrides)


def _parse_literal(text: str) -> ConfigValue:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _KEYWORDS.get(text.lower(), text)


def parse_value(key: str, text: str) -> ConfigValue:
    """Returns the validated value that a command line's `text` gives the dotted `key`."""
    setting = get_setting(key)
    if setting.get_type() in (str, object) and not is_user_key(key):
        return validate_value(key, text)
    value = _parse_literal(text)
    if setting.item_type and value is not None and not isinstance(value, tuple | list):
        items = [item.strip() for item in text.strip("()[]").split(",") if item.strip()]
        value = items if setting.item_type is str else list(map(_parse_literal, items))
    return validate_value(key, value)


def map_parts(function: Callable[[ConfigValue], ConfigValue], value: ConfigValue) -> ConfigValue:
    """Applies `function` to a config value, or to each item if it is a plain tuple or dictionary."""
    if isinstance(value, dict):
        return {name: function(item) for name, item in value.items()}
    return tuple(map(function, value)) if type(value) is tuple else function(value)


def resolve_references(config: ConfigDict) -> FlatConfig:
    """Returns the config's values by dotted key, with each `FILE.py:name` replaced by its object."""

    def resolve_reference(value: ConfigValue) -> ConfigValue:
        return load_object(value) if is_reference(value) else value

    return {
        key: map_parts(resolve_reference, value) if get_setting(key).allows_objects else value
        for key, value in flatten_config(config).items()
    }


def make_config_slug(name: str) -> str:
    """Returns a config's name or path in a form that can be part of a directory name."""
    stem = re.sub(r"^.*[/\\](?=[^/\\]*\.py)|\.py\b", "", name)
    return re.sub(r"\W+", "-", stem).strip("-")[:_MAX_SLUG_LENGTH]


def _load_config_file(path: Path, argument: str | None) -> ConfigDict:
    function = getattr(execute_file(path), "get_config", None)
    if function is None:
        raise UserError(f"{path} must define get_config().")
    parameters = inspect.signature(function).parameters.values()
    requires_argument = any(parameter.default is parameter.empty for parameter in parameters)
    with report_errors_by_line(path):
        return function(argument or None) if argument or requires_argument else function()


def _load_shipped_config(full_name: str) -> ConfigDict:
    name, _, argument = full_name.partition(":")
    if name not in list_shipped_configs():
        raise make_unknown_name_error("config", name, list_shipped_configs())
    config = importlib.import_module(f"{_SHIPPED_PACKAGE}.{name}").get_config(argument or None)
    config.base = full_name.rstrip(":")
    return config


def get_config(
    name: PathLike = "default", overrides: Mapping[str, ConfigValue] | None = None
) -> ConfigDict:
    """Loads a config.

    Args:
        name: A shipped config's name or the path of a Python file, with an optional `:argument`.
        overrides: Values by dotted key, in place of the config's.

    Returns:
        A config that rejects unknown keys, except under `user`.
    """
    name = os.fspath(name)
    if match := re.fullmatch(r"(?P<path>.+?\.py)(?::(?P<argument>.*))?", name):
        config = _load_config_file(Path(match["path"]).expanduser(), match["argument"])
    else:
        config = _load_shipped_config(name)
    return override_config(config, overrides)
