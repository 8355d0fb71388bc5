"""Calls a user's functions after each round. They cannot change the run."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError


class RoundInfo(NamedTuple):
    """What a callback receives.

    Attributes:
        round: The round's index, from 0.
        metrics: Its row of `rounds.csv`; None where the true labels are unknown.
        ids: `[pool_size]`, the id of each pool image.
        predictions: `[pool_size]` class names.
        confidence: `[pool_size]`, the probability of each prediction.
        scores: `[num_views, pool_size]`, the criterion's scores.
        config: A copy of the run's resolved config.
        workdir: The run's workdir, which tells the runs of a comparison apart.
    """

    round: int
    metrics: Mapping[str, Json]
    ids: np.ndarray
    predictions: np.ndarray
    confidence: np.ndarray
    scores: np.ndarray
    config: ConfigDict
    workdir: Path | None


Callback = Callable[[RoundInfo], Mapping[str, object] | None]


def _convert_to_cell(name: str, value: object) -> Json:
    if isinstance(value, str | None):
        return value
    if np.ndim(value) or not isinstance(scalar := np.asarray(value).item(), numbers.Real):  # type: ignore[arg-type]
        raise UserError(f"A callback's {name!r} must be a number or a string, got {value!r}.")
    return scalar


def run_callbacks(callbacks: Sequence[Callback], info: RoundInfo) -> dict[str, Json]:
    """Calls each callback, and returns the columns that they add to `rounds.csv`."""
    columns = {}
    for callback in callbacks:
        returned = callback(info._replace(metrics=dict(info.metrics)))
        for name, value in returned.items() if isinstance(returned, Mapping) else ():
            if name in info.metrics:
                raise UserError(f"A callback returned {name!r}, which is already a column.")
            columns[str(name)] = _convert_to_cell(name, value)
    return columns
