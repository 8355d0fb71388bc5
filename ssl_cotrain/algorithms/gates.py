"""Gates: from every example's score to the weight in [0, 1] of its pseudo-label.

As in optax, a gate is a pair of pure functions, `init` and `update`.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ssl_cotrain.array_types import AnyArray, PyTree

PAPER_MOMENTUM = 0.999  # FreeMatch's and SoftMatch's, for runs of 2^20 steps.
_MIN_VARIANCE = 1e-12
_NO_LABEL = -1


class Scored(NamedTuple):
    """The scores of a step's pool batch, or of the pool after a round.

    Attributes:
        labels: `[num_views, num_examples]` class indices.
        scores: `[num_views, num_examples]`.
        probabilities: `[num_views, num_examples, num_classes]` for a batch; None for the pool.
        indices: The `[num_examples]` indices of these examples in the pool.
        pool_size: The number of examples in the whole pool, as a scalar array.
        features: For each view, `[num_examples, width]`. For the pool it is None, unless the gate
            has the attribute `needs_features = True`.
    """

    labels: Array
    scores: Array
    probabilities: Array | None = None
    indices: Array | None = None
    pool_size: "AnyArray | None" = None
    features: tuple[Array, ...] | None = None


class Gate(Protocol):
    """Turns scores into weights."""

    @property
    def init(self) -> Callable[..., PyTree]:
        """`init(num_classes)` or `init(num_classes, pool_size)` returns the initial state."""

    def update(self, state: PyTree, scored: Scored, progress: AnyArray) -> tuple[PyTree, Array]:
        """Returns the next state and `[num_views, num_examples]` weights."""


def init_gate(gate: Gate, num_classes: int, pool_size: int) -> PyTree:
    """Returns a gate's initial state. Its `init` gets `pool_size` if it has that parameter."""
    if "pool_size" in inspect.signature(gate.init).parameters:
        return gate.init(num_classes, pool_size=pool_size)
    return gate.init(num_classes)


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Accepts the scores above a threshold.

    Attributes:
        start: One threshold, or one for each class.
        end: The threshold at the end of the run, reached linearly; None keeps `start`.
    """

    start: float | tuple[float, ...]
    end: float | None = None

    def init(self, num_classes: int) -> Array:
        # The `[2, num_classes]` state is part of the checkpoint format.
        limits = self.start, self.start if self.end is None else self.end
        return jnp.stack([jnp.broadcast_to(jnp.float32(limit), num_classes) for limit in limits])

    def update(self, state: Array, scored: Scored, progress: AnyArray) -> tuple[Array, Array]:
        start, end = state
        thresholds = start + progress * (end - start)
        return state, jnp.float32(scored.scores > thresholds[scored.labels])


@dataclasses.dataclass(frozen=True)
class TopFraction:
    """Accepts each view's best-scored `fraction` of the examples. Ties go to the lower index."""

    fraction: float

    def init(self, num_classes: int) -> tuple[()]:
        return ()

    def update(self, state: PyTree, scored: Scored, progress: AnyArray) -> tuple[PyTree, Array]:
        rank = (-scored.scores).argsort(-1).argsort(-1)
        is_top = rank < round(self.fraction * rank.shape[-1])
        return state, jnp.float32(is_top & jnp.isfinite(scored.scores))


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """FlexMatch's curriculum pseudo-labeling (Zhang et al., 2021, Algorithm 1).

    A class's threshold is lower while fewer pool examples have been confidently assigned to it.

    Attributes:
        threshold: τ, which a confident prediction exceeds, and the highest threshold of a class.
    """

    threshold: Threshold = Threshold(0.95)

    def init(self, num_classes: int, pool_size: int) -> dict[str, Array]:
        return {
            "thresholds": self.threshold.init(num_classes),
            "confident_labels": jnp.full(pool_size, _NO_LABEL, jnp.int32),
        }

    def update(
        self, state: dict[str, Array], scored: Scored, progress: AnyArray
    ) -> tuple[dict[str, Array], Array]:
        thresholds, previous = state["thresholds"], state["confident_labels"]
        _, is_confident = self.threshold.update(thresholds, scored, progress)
        # The maximum settles a conflict between views, or between repeats of an example.
        labels = jnp.where(is_confident, scored.labels, _NO_LABEL).max(0)
        labels = jnp.full_like(previous, _NO_LABEL).at[scored.indices].max(labels)
        updated = jnp.where(labels == _NO_LABEL, previous, labels)

        # A batch is gated by what preceded it. The pool after a round may have no such history.
        history = updated if scored.probabilities is None else previous
        counts = jnp.bincount(history - _NO_LABEL, length=thresholds.shape[1] + 1)
        # β. During the warm-up, the largest count is that of the examples with no label.
        learning_effect = counts[1:] / counts.max()
        scale = learning_effect / (2 - learning_effect)
        _, weights = self.threshold.update(scale * thresholds, scored, progress)
        return {"thresholds": thresholds, "confident_labels": updated}, weights


class AdaptiveState(NamedTuple):
    """FreeMatch's running means. The field names are checkpoint keys."""

    threshold: Array
    mean_probabilities: Array
    histogram: Array


@dataclasses.dataclass(frozen=True)
class SelfAdaptive:
    """FreeMatch's thresholds (Wang et al., 2023, eq. 5 to 7 and 10). Only batches update them."""

    momentum: float = PAPER_MOMENTUM

    def init(self, num_classes: int) -> AdaptiveState:
        uniform = jnp.full(num_classes, 1 / num_classes, jnp.float32)
        return AdaptiveState(uniform[0], uniform, uniform)

    def update(
        self, state: AdaptiveState, scored: Scored, progress: AnyArray
    ) -> tuple[AdaptiveState, Array]:
        if scored.probabilities is not None:
            batch_statistics = AdaptiveState(
                scored.scores.mean(),
                scored.probabilities.mean((0, 1)),
                jax.nn.one_hot(scored.labels, len(state.histogram)).mean((0, 1)),
            )
            state = optax.incremental_update(batch_statistics, state, 1 - self.momentum)
        thresholds = state.threshold * state.mean_probabilities / state.mean_probabilities.max()
        return state, jnp.float32(scored.scores >= thresholds[scored.labels])


class GaussianState(NamedTuple):
    """SoftMatch's running means. The field names are checkpoint keys."""

    mean: Array
    variance: Array
    mean_probabilities: Array


@dataclasses.dataclass(frozen=True)
class TruncatedGaussian:
    """SoftMatch's weights (Chen et al., 2023, eq. 5 to 9). Only batches update its statistics.

    In a batch, the confidence that sets a weight is first aligned to a uniform class marginal.

    Attributes:
        momentum: The decay of the running statistics.
        std_divisor: Divides the running standard deviation, as in that paper's experiments.
    """

    momentum: float = PAPER_MOMENTUM
    std_divisor: float = 2.0

    def init(self, num_classes: int) -> GaussianState:
        uniform = jnp.full(num_classes, 1 / num_classes, jnp.float32)
        return GaussianState(uniform[0], jnp.float32(1), uniform)

    def update(
        self, state: GaussianState, scored: Scored, progress: AnyArray
    ) -> tuple[GaussianState, Array]:
        confidence = scored.scores
        if scored.probabilities is not None:
            batch_statistics = GaussianState(
                confidence.mean(), confidence.var(ddof=1), scored.probabilities.mean((0, 1))
            )
            state = optax.incremental_update(batch_statistics, state, 1 - self.momentum)
            aligned = scored.probabilities / state.mean_probabilities
            confidence = aligned.max(-1) / aligned.sum(-1)
        shortfall = jnp.minimum(confidence - state.mean, 0) * self.std_divisor
        return state, jnp.exp(-(shortfall**2) / (2 * state.variance + _MIN_VARIANCE))


# The gates that learn their statistics from each step's pool batch.
BATCH_GATES = (SelfAdaptive, TruncatedGaussian)
