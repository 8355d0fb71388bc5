"""Validates `--slurm.KEY=VALUE` settings and converts them to sbatch options."""

import dataclasses
import difflib
import math
import re
from collections.abc import Mapping, Sequence

from ssl_cotrain.errors import UserError, make_unknown_name_error

UNLIMITED_TIME = 0  # As sbatch reads it.

_DEFAULTS = {"gpus": "1", "cpus": "4", "time": "240", "parallel": "256", "cluster": "slurm"}
_ALIASES = {
    "memory": "mem",
    "mem-gb": "mem",
    "gpus-per-node": "gpus",
    "cpus-per-task": "cpus",
    "timeout-min": "time",
}
_VALUE_PATTERNS = {
    "gpus": r"([\w.-]+:)?\d+",
    "cpus": r"\d+",
    "parallel": r"\d+",
    "cluster": r"slurm|local",
}
# Any other key goes to sbatch, unless it is this similar to a common one.
_COMMON_KEYS = (*_DEFAULTS, "partition", "account", "qos", "constraint", "mem", "setup", "clusters")
_MIN_MISSPELLING_SIMILARITY = 0.85
# The launcher depends on its own values for these.
_RESERVED_OPTIONS = ("array", "output", "error", "signal", "wrap", "parsable", "quiet")
# A default is omitted beside an option that sbatch would reject it with, or add it to.
_COMPETING_OPTIONS = {
    "gpus": ("gres", "gpus-per-task", "gpus-per-socket"),
    "cpus": ("cpus-per-gpu",),
}
_MINUTES_PER_DAY = 24 * 60


@dataclasses.dataclass(frozen=True)
class SlurmSettings:
    """How to submit jobs.

    Attributes:
        cluster: `slurm`, or `local` for processes on this machine.
        time_minutes: Each job's time limit, or `UNLIMITED_TIME`.
        max_parallel_tasks: The number of tasks that may run at once.
        sbatch_options: By long name. True stands for an option without a value.
        setup_lines: Shell commands that the script runs before training.
    """

    cluster: str
    time_minutes: int
    max_parallel_tasks: int
    sbatch_options: Mapping[str, str | bool]
    setup_lines: Sequence[str]


def _parse_minutes(text: str) -> int:
    """Parses Slurm's formats: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if text.lower() in ("unlimited", "infinite"):
        return UNLIMITED_TIME
    if not (match := re.fullmatch(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})", text)):
        raise UserError(f"slurm.time must be minutes, HH:MM:SS or D-HH:MM:SS, got {text!r}.")
    fields = list(map(int, match["clock"].split(":")))
    seconds_per_unit = (3600, 60, 1) if match["days"] or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, seconds_per_unit, strict=False))
    return _MINUTES_PER_DAY * int(match["days"] or 0) + math.ceil(seconds / 60)


def _validate_setting(key: str, text: str) -> None:
    if key in _RESERVED_OPTIONS:
        raise UserError(f"slurm.{key} cannot be set, because the launcher depends on it.")
    is_misspelled = difflib.get_close_matches(key, _COMMON_KEYS, 1, _MIN_MISSPELLING_SIMILARITY)
    if key not in _COMMON_KEYS and (is_misspelled or not re.fullmatch(r"[a-z][a-z0-9-]*", key)):
        raise make_unknown_name_error("slurm key", key, _COMMON_KEYS)
    # A line break would end the `#SBATCH` comment, and the rest would run as a command.
    if not (text.isprintable() and re.fullmatch(_VALUE_PATTERNS.get(key, ".*"), text)):
        raise UserError(f"slurm.{key} cannot be {text!r}.")


def parse_settings(settings: Mapping[str, object]) -> SlurmSettings:
    """Validates a user's Slurm settings, and fills in the defaults.

    Args:
        settings: By key. `setup` is a string or a list of lines; a key that the launcher does not
            define is an sbatch option, with `_` or `-` between its words.

    Returns:
        The settings for `submit_tasks`.
    """
    setup = settings.get("setup") or ()
    texts = {}
    for name, value in settings.items():
        key = _ALIASES.get(name.replace("_", "-"), name.replace("_", "-"))
        if key != "setup":
            texts[key] = "" if value is None else str(value)
            _validate_setting(key, texts[key])
    for key, default in _DEFAULTS.items():
        if not any(option in texts for option in _COMPETING_OPTIONS.get(key, ())):
            texts.setdefault(key, default)

    cluster, time_minutes = texts.pop("cluster"), _parse_minutes(texts.pop("time"))
    max_parallel_tasks = int(texts.pop("parallel")) or int(_DEFAULTS["parallel"])
    for key, option in (("gpus", "gpus-per-node"), ("cpus", "cpus-per-task")):
        if (count := texts.pop(key, "0")) != "0":
            texts[option] = count
    if texts.get("mem", "").isdigit():
        texts["mem"] += "G"
    return SlurmSettings(
        cluster,
        time_minutes,
        max_parallel_tasks,
        sbatch_options={
            option: text.lower() == "true" or text
            for option, text in texts.items()
            if text.lower() not in ("", "false")
        },
        setup_lines=list(map(str, setup if isinstance(setup, list | tuple) else [setup])),
    )
