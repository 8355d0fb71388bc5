"""Passes the values of the `user.*` keys to a user's own parts.

A part is created before flags and `--vary` override the config, so it has to be rebound afterwards.
"""

import dataclasses
import functools
import inspect
import types
from collections.abc import Mapping

from ml_collections import ConfigDict

from ssl_cotrain.algorithms.criteria import Criterion
from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.configuration.loader import FlatConfig, map_parts
from ssl_cotrain.configuration.schema import USER_SECTION, get_setting, is_user_key
from ssl_cotrain.pipeline.code_hash import is_library_code


def _rebind_config(value: object, user_values: Mapping[str, ConfigValue]) -> object:
    """Returns a copy of a config, or of its `user` section, that holds the current values."""
    if not isinstance(value, ConfigDict):
        return value
    if USER_SECTION in value:
        return ConfigDict({**dict(value.items()), USER_SECTION: dict(user_values)})
    return ConfigDict(dict(user_values)) if value and set(value) <= set(user_values) else value


def _bind_function(function: types.FunctionType, user_values: Mapping[str, ConfigValue]) -> object:
    parameters = inspect.signature(function).parameters.values()
    keywords = {
        parameter.name: user_values[parameter.name]
        for parameter in parameters
        if parameter.name in user_values
        and (parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty)
    }
    cells = function.__closure__ or ()
    if any(isinstance(cell.cell_contents, ConfigDict) for cell in cells):
        closure = (types.CellType(_rebind_config(c.cell_contents, user_values)) for c in cells)
        copy = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, tuple(closure)
        )
        copy.__kwdefaults__, function = function.__kwdefaults__, copy
    return functools.partial(function, **keywords) if keywords else function


def _bind_part(part: ConfigValue, user_values: Mapping[str, ConfigValue]) -> ConfigValue:
    if isinstance(part, Criterion):
        score, gate = _bind_part(part.score, user_values), _bind_part(part.gate, user_values)
        return dataclasses.replace(part, score=score, gate=gate)
    if isinstance(part, functools.partial):
        inner = _bind_part(part.func, user_values)
        keywords = {name: user_values.get(name, value) for name, value in part.keywords.items()}
        return functools.partial(inner, *part.args, **keywords)
    if isinstance(part, types.FunctionType) and not is_library_code(part):
        return _bind_function(part, user_values)
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        names = {field.name for field in dataclasses.fields(part) if field.init}
        fields = {name: value for name, value in user_values.items() if name in names}
        return dataclasses.replace(part, **fields) if fields else part
    return part


def bind_user_values(values: FlatConfig) -> FlatConfig:
    """Returns the config's values with every part bound to the current `user.*` values.

    `user.NAME` reaches a function's keyword parameter `NAME`, a dataclass's or Flax module's field
    `NAME`, and `config.user.NAME` in a function that closes over the config.
    """
    user_values = {key.partition(".")[-1]: values[key] for key in filter(is_user_key, values)}
    if not user_values:
        return values
    bind_part = functools.partial(_bind_part, user_values=user_values)
    return {
        key: map_parts(bind_part, value) if get_setting(key).allows_objects else value
        for key, value in values.items()
    }
