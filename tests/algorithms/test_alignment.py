import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.alignment import DistributionAlignment, reweight_classes

MARGINAL = jnp.array([0.8, 0.2])


def test_prediction_equal_to_the_marginal_becomes_uniform():
    class_weights = DistributionAlignment(power=1.0).compute_class_weights(MARGINAL, MARGINAL)
    assert_allclose(reweight_classes(MARGINAL, class_weights), [0.5, 0.5], atol=1e-3)


@pytest.mark.parametrize(
    ("top_probability", "expected_power"), [(0.6, 1), (0.8, 1), (0.9, 0.25), (1.0, 0)]
)
def test_power_falls_as_the_teacher_becomes_certain(top_probability, expected_power):
    alignment = DistributionAlignment(power=1.0, full_power_uncertainty=0.2)
    probabilities = jnp.array([[top_probability, 1 - top_probability]])
    class_weights = alignment.compute_class_weights(MARGINAL, probabilities)
    assert_allclose(class_weights, MARGINAL**-expected_power, rtol=1e-3)


def test_marginal_moves_toward_the_batch_mean():
    probabilities = jnp.array([[[[0.7, 0.3], [0.5, 0.5]]]])
    marginal = DistributionAlignment(momentum=0.5).update_marginal(MARGINAL, probabilities)
    assert_allclose(marginal, [0.7, 0.3], atol=1e-6)


def test_equalized_counts_converge_where_plain_alignment_leaves_a_class_small():
    logits = 3 * np.random.default_rng(0).normal(size=(600, 3)) + [4, 0, -4]
    probabilities = jax.nn.softmax(logits)

    def compute_final_counts(alignment):
        def update(_, marginal):
            return alignment.update_marginal(marginal, probabilities)

        marginal = jax.lax.fori_loop(0, 1000, update, jnp.full(3, 1 / 3))
        weights = alignment.compute_class_weights(marginal, probabilities)
        return np.bincount((probabilities * weights).argmax(1))

    assert compute_final_counts(DistributionAlignment(1.0)).min() < 150
    equalized = compute_final_counts(DistributionAlignment(1.0, equalizes_counts=True))
    assert_allclose(equalized, 200, atol=3)
