import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from ssl_cotrain.algorithms import mixmatch


def test_mixup_favors_the_original_and_mixes_targets_like_inputs():
    identity = np.eye(8, dtype=np.float32)
    inputs, targets = mixmatch.apply_mixup(jax.random.key(0), identity, identity, alpha=0.75)
    assert_allclose(inputs, targets)
    assert_allclose(inputs.sum(1), 1, rtol=1e-6)
    assert 0.5 <= np.diag(inputs).min() < 1


def test_losses_follow_the_papers_equations(make_linear_context):
    labeled, pool = np.array([[1.0, 0.0]]), np.log([[0.8, 0.2], [0.4, 0.6]])
    context = make_linear_context([np.eye(2)], labeled, 1, pool)
    identity = np.eye(5, dtype=np.float32)
    mixing = np.asarray(mixmatch.apply_mixup(context.key, identity, identity, alpha=0.75)[0])
    sharpened = np.array([[0.64, 0.04], [0.16, 0.36]]) / [[0.68], [0.52]]
    logits = mixing @ np.concatenate([labeled, pool, pool])
    targets = mixing @ np.concatenate([[[0, 1]], sharpened, sharpened])

    expected_labeled = -(targets[0] * log_softmax(logits[0])).sum()
    expected_unlabeled = np.square(softmax(logits[1:], axis=1) - targets[1:]).sum() / (2 * 4)
    assert_allclose(mixmatch.mixmatch_labeled_loss(context), expected_labeled, rtol=1e-5)
    assert_allclose(mixmatch.mixmatch_unlabeled_loss(context), expected_unlabeled, rtol=1e-4)
