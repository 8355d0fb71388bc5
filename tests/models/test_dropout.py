import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssl_cotrain.models import cnn
from ssl_cotrain.models.classifier import Classifier, Inputs, apply_deterministic, init_classifier
from ssl_cotrain.models.dropout import apply_mc_dropout


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


class EarlyDropout(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.relu(nn.Dense(16)(nn.Dropout(0.5, deterministic=not train)(x)))


@pytest.mark.parametrize(
    "view", [Classifier(EarlyDropout(), 3), Classifier(cnn.Perceptron(16), 3, dropout=0.5)]
)
def test_mc_passes_match_flaxs_dropout_and_ignore_the_batch(view):
    inputs, key = Inputs(sample_normal(4, 10)), jax.random.key(0)
    variables = jax.jit(functools.partial(init_classifier, view))(key, inputs)
    run_passes = jax.jit(lambda inputs: apply_mc_dropout(view, variables, inputs, key, 3000))
    sampled, plain, _ = run_passes(inputs)
    expected = jax.jit(
        jax.vmap(lambda key: view.apply(variables, inputs, True, rngs={"dropout": key})[0])
    )(jax.random.split(key, 3000))
    assert_allclose(sampled.mean(0), expected.mean(0), atol=0.15 * expected.std(0).max())
    assert_allclose(sampled.std(0), expected.std(0), rtol=0.1)
    assert_allclose(plain, apply_deterministic(view, variables, inputs)[0], atol=1e-6)
    assert_allclose(run_passes(Inputs(inputs.main[2:3]))[0], sampled[:, 2:3], atol=1e-6)
