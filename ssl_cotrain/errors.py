"""The failures that a user can act on."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Invalid input or config. The command line exits with status 2."""


class DivergedError(RuntimeError):
    """Training produced a loss or a gradient that is not finite."""


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Builds the error for a misspelled name.

    Args:
        kind: What the name should be, such as "config key".
        name: The invalid name.
        valid_names: The alternatives, of which the message suggests the nearest.

    Returns:
        The error, for the caller to raise.
    """
    nearest = difflib.get_close_matches(name, list(valid_names), n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint}")


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Returns the first `max_count` items separated by commas, and how many are left out."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
