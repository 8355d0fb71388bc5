"""Wraps a user's object for use as a static argument of a compiled function."""

from collections.abc import Mapping

from ssl_cotrain.array_types import ConfigValue


class UserPart:
    """A proxy that is hashable and equal only to itself.

    The object need not be hashable, and no compiled step outlives a change to its attributes or
    to the globals that it reads.
    """

    def __init__(self, wrapped: ConfigValue) -> None:
        self.wrapped = wrapped

    def __call__(self, *args: ConfigValue) -> ConfigValue:
        return self.wrapped(*args)

    def __getattr__(self, name: str) -> ConfigValue:
        if name.startswith("_"):  # Such as the protocols of `copy` and `inspect`.
            raise AttributeError(name)
        return getattr(self.wrapped, name)


def get_part(value: ConfigValue, shipped_parts: Mapping[str, ConfigValue]) -> ConfigValue:
    """Returns the shipped part that a string names, or wraps a user's object."""
    return shipped_parts[value] if isinstance(value, str) else UserPart(value)
