"""Each loss term, against values computed by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import log
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms import gates, losses

# Two views of one image, whose target is class 0.
LOGITS = jnp.log(jnp.array([[[0.8, 0.2]], [[0.4, 0.6]]]))
TEACHER = jnp.array([[[[0.97, 0.03]]]] * 2)
SHARP = 0.97 ** (1 / 0.6) / (0.97 ** (1 / 0.6) + 0.03 ** (1 / 0.6))


def make_context(logits=LOGITS, weights=((1.0,), (0.0,))):
    def apply_view(view, x):
        return logits[view] + jnp.concatenate([x, -x], axis=1), x

    batch = losses.BatchOutputs(
        jnp.zeros((1, 1)),
        logits,
        jnp.zeros((2, 1), int),
        jnp.array(weights),
        apply_view,
        TEACHER,
        jnp.arange(1),
    )
    gate = gates.AdaptiveState(0.5, jnp.array([0.6, 0.4]), jnp.array([0.5, 0.5]))
    return losses.Context(batch, batch, 0.0, jax.random.key(0), gate)


def compute_binary_entropy(p):
    return -p * log(p) - (1 - p) * log(1 - p)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (losses.cross_entropy_loss, -log(0.8)),
        (losses.pseudo_label_loss, -log(0.8)),
        (losses.soft_label_loss, -SHARP * log(0.8) - (1 - SHARP) * log(0.2)),
        (losses.NegativeEntropy((0.5, 1.0)), -0.5 * compute_binary_entropy(0.8)),
        (losses.view_difference_loss, 0.4 * log(0.8) + 0.6 * log(0.2)),
        (losses.consistency_loss, 0.17**2 + 0.57**2),
        (losses.negative_learning_loss, -log(1 - 0.6)),
        (
            losses.view_agreement_loss,
            compute_binary_entropy(0.6)
            - (compute_binary_entropy(0.8) + compute_binary_entropy(0.4)) / 2,
        ),
    ],
)
def test_term(term, expected):
    assert_allclose(term(make_context()), expected, atol=1e-5)


def test_fairness():
    logits = jnp.log(jnp.array([[[0.8, 0.2], [0.3, 0.7]]]))
    assert_allclose(
        losses.fairness_loss(make_context(logits, [[1.0, 1.0]])),
        0.6 * log(0.55) + 0.4 * log(0.45),
        atol=1e-5,
    )


def test_adversarial_examples_of_one_view_are_shown_to_the_other():
    def compute_cross_entropy(clean, other, shift):
        p = 1 / (1 + (1 - other) / other * np.exp(-2 * shift))
        return -clean * log(p) - (1 - clean) * log(1 - p)

    # In the pool, the second view predicts class 1, so its attack points the other way.
    expected = (
        2 * compute_cross_entropy(0.8, 0.4, -0.02)
        + compute_cross_entropy(0.4, 0.8, -0.02)
        + compute_cross_entropy(0.4, 0.8, 0.02)
    )
    assert_allclose(losses.adversarial_difference_loss(make_context()), expected / 2, atol=1e-5)


def test_view_difference_moves_only_the_first_view_and_has_a_floor():
    grads = jax.grad(lambda logits: losses.view_difference_loss(make_context(logits)))(LOGITS)
    assert grads[0].all()
    assert not grads[1].any()
    extreme = jnp.array([[[500.0, 0]], [[0, 500.0]]])
    assert_allclose(losses.view_difference_loss(make_context(extreme)), log(0.001), rtol=1e-5)


def test_negative_learning_spares_the_top_class_of_a_flat_prediction():
    logits = jnp.zeros((2, 1, 100)).at[..., 7].set(0.5)
    context = make_context(logits, weights=((0.0,), (0.0,)))
    pool = context.pool._replace(teacher=jax.nn.softmax(logits)[:, None])

    def compute_loss(logits):
        return losses.negative_learning_loss(context._replace(pool=pool._replace(logits=logits)))

    assert (jax.grad(compute_loss)(logits)[..., 7] < 0).all()
