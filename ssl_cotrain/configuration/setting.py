"""The description of one config key, and the validation of a value against it."""

import dataclasses
import math
import numbers
from collections.abc import Mapping

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.errors import UserError, make_unknown_name_error

NO_MINIMUM = -math.inf
POSITIVE = 1e-9  # As a minimum, it stands for "above 0".

_ACCEPTED_TYPES: dict[type, type | tuple[type, ...]] = {
    int: numbers.Integral,
    float: numbers.Real,
    tuple: (tuple, list),
}
_TYPE_NAMES = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a string",
    tuple: "a tuple",
}


class DefaultThreshold(float):
    """A threshold on the probability scale that a shipped config set, not the user."""


def is_reference(value: ConfigValue) -> bool:
    """Returns whether the value has the form `FILE.py:name`."""
    return isinstance(value, str) and ".py:" in value


@dataclasses.dataclass(frozen=True)
class Setting:
    """One config key.

    Attributes:
        default: The base value. It never changes, since stored runs omit keys that were added later.
        description: Its line in the config reference.
        minimum: Of a number, or of a tuple's items.
        maximum: Likewise.
        choices: The valid strings, if they are a fixed set.
        value_type: Required where `default` is None or does not show it.
        item_type: The type of a tuple's items.
        is_adaptive: Whether the run chooses a value where the config has None.
        allows_objects: Whether a user's object or `FILE.py:name` may replace a name.
        allows_sequence: Whether a tuple of values may replace one value.
        allows_mapping: Whether a tuple's items may be named, as a dictionary.
        value_if_absent: For an adaptive key, its value in runs stored before the key existed.
    """

    default: ConfigValue
    description: str
    minimum: float = 0
    maximum: float = math.inf
    choices: tuple[str, ...] = ()
    value_type: type | None = None
    item_type: type | None = None
    is_adaptive: bool = False
    allows_objects: bool = False
    allows_sequence: bool = False
    allows_mapping: bool = False
    value_if_absent: ConfigValue = None

    def get_type(self) -> type:
        """Returns the type of the key's values; `object` if there are several."""
        return self.value_type or type(self.default)

    def validate_value(self, key: str, value: ConfigValue) -> ConfigValue:
        """Returns `value` converted to the key's type, or raises a `UserError` that names `key`."""
        if value is None and self.default is None:
            return None
        if self.allows_mapping and isinstance(value, Mapping):
            return {self._validate_scalar(key, name, str): item for name, item in value.items()}
        if self.allows_sequence and type(value) in (tuple, list):
            return tuple(self._validate_item(key, item, self.get_type()) for item in value)
        if self.item_type:
            items = self._validate_scalar(key, value, tuple)
            return tuple(self._validate_item(key, item, self.item_type) for item in items)
        return self._validate_item(key, value, self.get_type())

    def _validate_item(self, key: str, value: ConfigValue, expected_type: type) -> ConfigValue:
        is_object = not isinstance(value, str | numbers.Number | None) or is_reference(value)
        if expected_type is object or (self.allows_objects and is_object):
            return value
        value = self._validate_scalar(key, value, expected_type)
        if self.choices and value not in self.choices:
            raise make_unknown_name_error(key, value, self.choices)
        is_number = expected_type in (int, float)
        if is_number and not (self.minimum <= value <= self.maximum and math.isfinite(value)):
            raise UserError(f"{key} must be {self._format_range()}, got {value!r}.")
        return value

    @staticmethod
    def _validate_scalar(key: str, value: ConfigValue, expected_type: type) -> ConfigValue:
        is_accepted = isinstance(value, _ACCEPTED_TYPES.get(expected_type, expected_type))
        if not is_accepted or isinstance(value, bool) != (expected_type is bool):
            raise UserError(f"{key} must be {_TYPE_NAMES[expected_type]}, got {value!r}.")
        return value if isinstance(value, DefaultThreshold) else expected_type(value)

    def _format_range(self) -> str:
        bounds = []
        if self.minimum > NO_MINIMUM:
            bounds.append("above 0" if self.minimum == POSITIVE else f"at least {self.minimum:g}")
        if self.maximum < math.inf:
            bounds.append(f"at most {self.maximum:.10g}")
        return " and ".join(bounds) or "finite"
