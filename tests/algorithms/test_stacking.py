import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.stacking import fit_term_weights


def fit_weights(num_labels, prior_weights):
    """The labels follow twice the first term. The second term is noise."""
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(num_labels, 4, 2))
    labels = (2 * terms[..., 0] + rng.gumbel(size=(num_labels, 4))).argmax(1)
    return fit_term_weights(terms, labels, np.float32(prior_weights), np.eye(2))


def test_many_labels_recover_the_weights():
    assert_allclose(fit_weights(3000, [1, 1]), [2, 0], atol=0.15)


def test_no_labels_keep_the_prior():
    assert_allclose(fit_weights(0, [1, 3]), [1, 3])
