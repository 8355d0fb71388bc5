import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from ssl_cotrain.algorithms.ladder import GammaModel, denoise_layer
from ssl_cotrain.algorithms.losses import TermSetup


def test_denoising_function_follows_the_papers_equation():
    a, corrupted, u = np.arange(1.0, 11.0) / 10, 2.0, -0.5
    mean = a[0] * expit(a[1] * u + a[2]) + a[3] * u + a[4]
    gain = a[5] * expit(a[6] * u + a[7]) + a[8] * u + a[9]
    actual = denoise_layer(a[:, None], np.array([[corrupted]]), np.array([[u]]))
    assert_allclose(actual.item(), (corrupted - mean) * gain + mean, rtol=1e-5)


@pytest.mark.parametrize(("gain", "expected"), [(0.0, 1.0), (1.0, 0.3**2)])
def test_cost_is_the_error_in_the_normalized_clean_layer(make_linear_context, gain, expected):
    """A gain of 0 reconstructs zeros, and a gain of 1 leaves the noise."""
    term, inputs = GammaModel(noise_std=0.3), np.random.default_rng(0).normal(3, 5, (2000, 2))
    params = term.init_params(None, TermSetup(1, 2, 2000, 2001, (2,))).at[:, 9].set(gain)
    context = make_linear_context([np.eye(2)], inputs[:1], 0, inputs, params=params)
    assert_allclose(term(context), expected, rtol=0.1)
