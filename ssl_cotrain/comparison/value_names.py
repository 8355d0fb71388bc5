"""Names config values, including a user's objects, for the rows of a table."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence

from ssl_cotrain.algorithms.criteria import Criterion
from ssl_cotrain.array_types import ConfigValue

_SCALAR_TYPES = (str, int, float, type(None))
_MAX_DEPTH = 4  # Objects may refer to each other in a cycle.


def format_value(value: ConfigValue) -> str:
    """Returns a scalar as text, and an object by its name."""
    if isinstance(value, _SCALAR_TYPES):
        return str(value)
    if type(value) in (tuple, list):
        return f"({', '.join(map(format_value, value))})"
    if isinstance(value, Mapping):
        return f"({', '.join(map(str, value))})"
    if isinstance(name := getattr(value, "name", None), str) and name:
        return name
    if isinstance(value, Criterion):
        return format_value(value.score)
    if isinstance(value, functools.partial):
        return format_value(value.func)
    return getattr(value, "__name__", type(value).__name__)


def _get_members(value: ConfigValue) -> Mapping[str, ConfigValue]:
    """Returns what is bound in an object: its items, arguments, closure or attributes."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return {f"item{index}": item for index, item in enumerate(value)}
    if isinstance(value, functools.partial):
        return {**{f"arg{index}": item for index, item in enumerate(value.args)}, **value.keywords}
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        return {**defaults, **inspect.getclosurevars(value).nonlocals}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def _list_parameters(value: ConfigValue, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], str]:
    """Returns the scalars that are bound in an object at any depth, by their path."""
    if isinstance(value, _SCALAR_TYPES):
        return {path: str(value)}
    parameters: dict[tuple[str, ...], str] = {}
    if len(path) < _MAX_DEPTH:
        for name, member in _get_members(value).items():
            parameters |= _list_parameters(member, (*path, name))
    return parameters


def format_distinct_values(values: Sequence[ConfigValue]) -> list[str]:
    """Names each value. Objects of one name also get the parameters in which they differ."""
    names = [format_value(value) for value in values]
    indices_by_name = collections.defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    for indices in indices_by_name.values():
        if len(indices) == 1:
            continue
        parameters = {index: _list_parameters(values[index]) for index in indices}
        shared = set.intersection(*(set(own.items()) for own in parameters.values()))
        for index, own in parameters.items():
            if settings := [f"{k[-1]}={v}" for k, v in own.items() if k and (k, v) not in shared]:
                names[index] += f"({', '.join(settings)})"
    return names
