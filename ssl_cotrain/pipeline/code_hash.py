"""Hashes a user's functions and objects, so that an edit to their code makes a new run."""

import ast
import dataclasses
import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.algorithms import gates
from ssl_cotrain.algorithms.criteria import CRITERIA, Criterion
from ssl_cotrain.models.layers import BatchNorm
from ssl_cotrain.storage.hashing import compute_digest

SCALAR_TYPES = (type(None), bool, int, float, str)
_LIBRARY_DIRECTORIES = (
    Path(__file__).parent.parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)
# Shipped parts enter a hash under these names, so that renaming them invalidates no run.
_STORED_NAMES: dict[object, str] = {
    Criterion: "Criterion",
    BatchNorm: "BatchNorm",
    gates.Threshold: "Threshold",
    gates.TopFraction: "TopFraction",
    gates.SelfAdaptive: "SelfAdaptive",
    gates.TruncatedGaussian: "TruncatedGaussian",
    **{criterion.score: name for name, criterion in reversed(CRITERIA.items())},
}
_VERSION_1_CRITERION_FIELDS = ("score", "gate", "passes", "views", "needs_labelled")

Definition = types.FunctionType | type | types.ModuleType


def _get_source_path(definition: Definition) -> Path | None:
    if isinstance(definition, types.FunctionType):
        return Path(definition.__code__.co_filename)
    module = definition if inspect.ismodule(definition) else sys.modules.get(definition.__module__)
    file = getattr(module, "__file__", None)
    return Path(file) if file else None


def is_library_code(definition: Definition) -> bool:
    """Returns whether a function, class or module is built in or installed, not a user's own."""
    if path := _get_source_path(definition):
        return any(path.is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)
    module_name = definition.__name__ if inspect.ismodule(definition) else definition.__module__
    return module_name != "__main__" and module_name in sys.modules


def _get_closure_values(function: Callable[..., object]) -> list[object]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


@dataclasses.dataclass(frozen=True)
class _Describer:
    """Reduces an object to builtin values that change when it does, and not between processes.

    Attributes:
        format_version: Version 1 hashed comments too, and missed tuples in a library's closures.
        ancestors: The ids of the objects being described, to detect cycles.
    """

    format_version: int
    ancestors: tuple[int, ...] = ()

    def describe_value(self, value: object) -> object:
        if isinstance(value, (*SCALAR_TYPES, bytes, complex, range, slice)):
            return value
        if id(value) in self.ancestors:
            return "cycle"
        nested = dataclasses.replace(self, ancestors=(*self.ancestors, id(value)))
        if isinstance(value, Definition):
            return nested._describe_definition(value)
        if isinstance(value, tuple | list):
            return [nested.describe_value(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(nested.describe_value(item)) for item in value)
        if isinstance(value, Mapping | ConfigDict):
            return nested.describe_value(list(value.items()))
        if isinstance(value, functools.partial):
            return nested.describe_value([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return nested.describe_value([value.__func__, value.__self__])
        if hasattr(value, "__array__"):
            return compute_digest(np.asarray(value))
        if hasattr(value, "__wrapped__"):
            return nested.describe_value(value.__wrapped__)
        name = getattr(value, "__name__", None)
        return nested.describe_value([type(value), name, self._get_attributes(value)])

    @staticmethod
    def _get_attributes(value: object) -> Mapping[str, object]:
        if not dataclasses.is_dataclass(value):
            return getattr(value, "__dict__", {})
        attributes = {}
        for field in dataclasses.fields(value):
            item = getattr(value, field.name)
            is_original = isinstance(value, Criterion) and field.name in _VERSION_1_CRITERION_FIELDS
            # A field added to a shipped class changes no hash while it is at its default.
            if type(value) not in _STORED_NAMES or is_original or item != field.default:
                attributes[field.name] = item
        return attributes

    def _is_configuration(self, value: object) -> bool:
        """Whether a value in a library function's closure is a setting, not a cache or a lock."""
        if self.format_version > 1 and isinstance(value, tuple | list):
            return all(map(self._is_configuration, value))
        if self.format_version > 1 and isinstance(value, functools.partial):
            return True
        return isinstance(value, SCALAR_TYPES) or inspect.isfunction(value)

    def _read_source(self, definition: Definition) -> bytes:
        path = _get_source_path(definition)
        source = path.read_bytes() if path and path.is_file() else b""
        if self.format_version == 1 or not (path and path.suffix == ".py"):
            return source
        return ast.unparse(ast.parse(source)).encode()  # Without comments or formatting.

    def _describe_code(self, code: types.CodeType) -> tuple[list[object], set[str]]:
        """Returns a function's instructions and constants, and the global names that it reads."""
        parts: list[object] = [code.co_code, code.co_names]
        names = set(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                inner_parts, inner_names = self._describe_code(constant)
                parts += inner_parts
                names |= inner_names
            else:
                parts.append(self.describe_value(constant))
        return parts, names

    def _describe_definition(self, definition: Definition) -> object:
        """Describes a library's by its name, and a user's by its file and the values it reads."""
        name = _STORED_NAMES.get(definition) or getattr(definition, "__qualname__", None)
        if is_library_code(definition):
            closure = _get_closure_values(definition) if inspect.isfunction(definition) else []
            settings = [self.describe_value(v) for v in closure if self._is_configuration(v)]
            return name or definition.__name__, settings
        source = self._read_source(definition)
        members = vars(definition)
        if isinstance(definition, types.ModuleType):
            constants = {
                key: value
                for key, value in members.items()
                if isinstance(value, SCALAR_TYPES) and not key.startswith("_")
            }
            return compute_digest(source), self.describe_value(constants)
        if isinstance(definition, type):
            methods = {k: inspect.unwrap(v) for k, v in members.items() if inspect.isfunction(v)}
            own_methods = {
                key: method
                for key, method in methods.items()
                if method.__module__ == definition.__module__
                and not method.__code__.co_filename.startswith(
                    "<string"
                )  # Generated by dataclasses.
            }
            bindings: list[object] = [own_methods, definition.__bases__]
            return name, compute_digest(source), self.describe_value(bindings)
        instructions, global_names = self._describe_code(definition.__code__)
        namespace = definition.__globals__
        bindings = [
            definition.__defaults__,
            definition.__kwdefaults__,
            _get_closure_values(definition),
            {key: namespace[key] for key in sorted(global_names) if key in namespace},
        ]
        return name, compute_digest(source or instructions), self.describe_value(bindings)


def hash_object(value: object, format_version: int) -> str:
    """Returns a hash of an object's code and bound values, as `format_version` defines it."""
    return compute_digest(_Describer(format_version).describe_value(value))
