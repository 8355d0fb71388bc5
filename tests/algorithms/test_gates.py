"""Scores, gates and sharing, against values computed by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ssl_cotrain.algorithms import confidence_scores, gates

SEEDS = st.integers(0, 2**32 - 1)


def make_random_evidence(seed):
    probabilities = np.random.default_rng(seed).dirichlet([0.3] * 4, (2, 6, 9))
    return confidence_scores.Evidence(
        jnp.array(probabilities[:, 1:]), jnp.array(probabilities[:, 0])
    )


def compute_weights(gate, labels, values, progress=0.0):
    return gate.update(gate.init(4), gates.Scored(jnp.array(labels), jnp.array(values)), progress)[
        1
    ]


@given(SEEDS, st.floats(0, 1), st.floats(0, 1))
def test_a_higher_threshold_never_accepts_more(seed, a, b):
    scored = confidence_scores.mc_expectation(make_random_evidence(seed))
    low, high = (
        compute_weights(gates.Threshold(threshold), *scored) for threshold in sorted([a, b])
    )
    assert (high <= low).all()


def test_thresholds_fall_and_differ_by_class():
    falling = gates.Threshold(0.98, 0.9)
    assert_array_equal(compute_weights(falling, [[0, 0]], [[0.95, 0.93]], 0.5), [[1, 0]])
    assert_array_equal(
        compute_weights(gates.Threshold((0.9, 0.5, 1, 1)), [[0, 1]], [[0.7, 0.7]]), [[0, 1]]
    )
    assert_array_equal(
        compute_weights(gates.TopFraction(0.5), [[0] * 4], [[0.1, 0.9, 0.5, 0.2]]), [[0, 1, 1, 0]]
    )


BATCH = jnp.array([[[0.9, 0.1], [0.6, 0.4], [0.45, 0.55]]])
SCORED = gates.Scored(BATCH.argmax(-1), BATCH.max(-1), BATCH)


def test_freematch_lowers_the_threshold_of_a_rare_class():
    gate = gates.SelfAdaptive(momentum=0)
    state, weights = gate.update(gate.init(2), SCORED, 0)
    assert_allclose(
        state.threshold, 2.05 / 3, rtol=1e-6
    )  # The second class's is 0.35 / 0.65 of it.
    assert_array_equal(weights, [[1, 0, 1]])


def test_softmatch_weights_fall_off_below_the_mean():
    gate = gates.TruncatedGaussian(momentum=1)
    state = gates.GaussianState(jnp.float32(0.7), jnp.float32(0.04), jnp.array([0.5, 0.5]))
    assert_allclose(gate.update(state, SCORED, 0)[1], [np.exp([0, -0.5, -1.125])], rtol=1e-5)


def apply_curriculum(confident_labels, labels, scores, indices):
    gate = gates.Curriculum(gates.Threshold(0.9))
    state = {**gate.init(2, len(confident_labels)), "confident_labels": jnp.array(confident_labels)}
    batch = gates.Scored(jnp.array([labels]), jnp.array([scores]), BATCH, jnp.array(indices))
    return gate.update(state, batch, 0.0)


@pytest.mark.parametrize(
    ("confident_labels", "thresholds"),
    [
        # β = (1, 1/2), and β / (2 − β) = (1, 1/3).
        ([0, 0, 0, 0, 1, 1, -1], [0.9, 0.3]),
        # During the warm-up the four unused examples are the denominator: β = (1/2, 1/4).
        ([0, 0, 1, -1, -1, -1, -1], [0.3, 0.9 / 7]),
    ],
)
def test_flexmatch_scales_thresholds_by_the_learning_effect(confident_labels, thresholds):
    scores = [threshold + offset for threshold in thresholds for offset in (-0.01, 0.01)]
    _, weights = apply_curriculum(confident_labels, [0, 0, 1, 1], scores, [0, 1, 2, 3])
    assert_array_equal(weights, [[0, 1, 0, 1]])


def test_flexmatch_records_only_confident_labels_at_their_indices():
    state, _ = apply_curriculum([0, 0, -1, -1], [1, 1, 1], [0.95, 0.5, 0.95], [3, 1, 0])
    assert_array_equal(state["confident_labels"], [1, 0, -1, 1])
