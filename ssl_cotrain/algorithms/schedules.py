"""Values that change with a run's progress, which goes from 0 to 1."""

import dataclasses
import math
from collections.abc import Callable

Schedule = Callable[[float], float]

_INITIAL_RATE, _WARMUP_SLOPE, _DECAY_SLOPE = 0.01, 50, 1.5  # Of the trapezoid.


@dataclasses.dataclass(frozen=True)
class Ramp:
    """Moves from `start` to `end`, which it reaches at `until`; sooner with a higher `power`."""

    start: float
    end: float
    until: float = 1.0
    power: float = 1.0

    def __call__(self, progress: float) -> float:
        remaining = max(1 - progress / self.until, 0) if self.until else 0
        return self.end + (self.start - self.end) * remaining**self.power


@dataclasses.dataclass(frozen=True)
class GaussianRamp:
    """Rises to `end` along exp(-5 (1 - t)^2), as in Laine and Aila (2017)."""

    end: float
    until: float

    def __call__(self, progress: float) -> float:
        return self.end * math.exp(-5 * Ramp(1, 0, self.until, power=2)(progress))


def constant_schedule(value: float) -> Schedule:
    """Returns the schedule that is always `value`."""
    return Ramp(value, value)


def cosine_schedule(progress: float) -> float:
    """Falls from 1 to 0 along half a cosine period."""
    return (1 + math.cos(math.pi * progress)) / 2


def fixmatch_schedule(progress: float) -> float:
    """Falls from 1 along cos(7π progress / 16), as in Sohn et al. (2020)."""
    return math.cos(7 * math.pi * progress / 16)


def trapezoid_schedule(progress: float) -> float:
    """Warms up over the first 2% of the run, and falls linearly to 0 over the last two thirds."""
    return min(_INITIAL_RATE + _WARMUP_SLOPE * progress, 1, _DECAY_SLOPE * (1 - progress))


LEARNING_RATE_SHAPES: dict[str, Schedule] = {
    "constant": constant_schedule(1),
    "cosine": cosine_schedule,
    "fixmatch": fixmatch_schedule,
    "trapezoid": trapezoid_schedule,
}
