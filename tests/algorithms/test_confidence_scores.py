import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms import confidence_scores

SEEDS = st.integers(0, 2**32 - 1)


def make_binary_evidence(passes, plain):
    """One view and one image, from the first class's probabilities."""
    return confidence_scores.Evidence(
        jnp.array([[[[p, 1 - p]] for p in passes]]), jnp.array([[[plain, 1 - plain]]])
    )


def make_random_evidence(seed):
    probabilities = np.random.default_rng(seed).dirichlet([0.3] * 4, (2, 6, 9))
    return confidence_scores.Evidence(
        jnp.array(probabilities[:, 1:]), jnp.array(probabilities[:, 0])
    )


@pytest.mark.parametrize(
    ("score", "passes", "expected"),
    [
        (confidence_scores.top_probability, [0.1], 0.97),
        (confidence_scores.mc_expectation, [0.95, 0.95, 0.95, 0.95, 0.2], 0.8),
        # The deviation is 0.33541, so the standard error is 0.15; t(4) at 0.975 is 2.77645.
        (confidence_scores.credible_bound, [0.95, 0.95, 0.95, 0.95, 0.2], 0.8 - 2.77645 * 0.15),
        (confidence_scores.dropout_consensus, [0.6, 0.9], 0.97),
        (confidence_scores.dropout_consensus, [0.4, 0.99], -np.inf),
        (confidence_scores.low_variance_mean, [0.9, 0.92], 0.91),
        (confidence_scores.low_variance_mean, [0.8, 1.0], -np.inf),
        (confidence_scores.top_two_margin, [0.1], 0.94),
        # The binary entropies of 0.97, 0.7, 0.9 and 0.5, in bits.
        (confidence_scores.negative_entropy, [0.1], -0.194392),
        (confidence_scores.negative_mutual_information, [0.9, 0.5], (0.468996 + 1) / 2 - 0.881291),
    ],
)
def test_score(score, passes, expected):
    label, value = score(make_binary_evidence(passes, 0.97))
    assert label.item() == 0
    assert_allclose(value.item(), expected, atol=1e-5)


def test_ensemble_takes_the_least_confident_view_and_rejects_disagreement():
    plain = jnp.array([[[0.9, 0.1], [0.8, 0.2]], [[0.6, 0.4], [0.3, 0.7]]])
    assert_allclose(
        confidence_scores.ensemble_consensus(confidence_scores.Evidence(plain[:, None], plain))[1],
        [[0.6, -np.inf]] * 2,
    )


@given(SEEDS)
def test_credible_bound_never_exceeds_the_mean(seed):
    evidence = make_random_evidence(seed)
    assert (
        confidence_scores.credible_bound(evidence)[1]
        <= confidence_scores.mc_expectation(evidence)[1] + 1e-6
    ).all()
