"""Derives every random key from the seed, a stream and an index."""

import enum

import jax
from jax import Array
from jax.typing import ArrayLike


class RngStream(enum.IntEnum):
    """The independent random streams of a run. The values seed every draw, so they never change."""

    INIT = 0
    ORDER = 1
    POOL_ORDER = 2
    STEP = 3
    SCORING = 4
    SAMPLE = 5
    TERM_INIT = 6


def derive_key(seed: ArrayLike, stream: RngStream, index: ArrayLike) -> Array:
    """Derives a key that depends on nothing but its arguments.

    Args:
        seed: The run's seed, a scalar.
        stream: What the key is for.
        index: The step or the round, a scalar.

    Returns:
        A typed PRNG key.
    """
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), index)
