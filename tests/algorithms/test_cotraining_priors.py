import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from ssl_cotrain.algorithms import cotraining_priors


@pytest.mark.parametrize(("num_examples", "num_extra"), [(5, 0), (30, 0), (30, 26)])
def test_ridge_equals_scikit_learn_in_each_form(num_examples, num_extra):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(num_examples, 10)), rng.normal(size=(num_examples, 3))
    chunks = [(features[i : i + 13], targets[i : i + 13]) for i in range(0, num_extra, 13)]
    extra = cotraining_priors.accumulate_normal_equations(chunks)
    kernel = cotraining_priors.fit_ridge(features[num_extra:], targets[num_extra:], 0.5, extra)
    expected = Ridge(0.5, fit_intercept=False).fit(features, targets).coef_.T
    assert_allclose(kernel, expected, atol=1e-6)
