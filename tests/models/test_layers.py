import jax
import numpy as np
from flax import linen as nn
from numpy.testing import assert_allclose

from ssl_cotrain.models.layers import BatchNorm


def test_batch_norm_trains_like_flax_outside_the_train_step():
    x = np.random.default_rng(0).normal(3, 2, (5, 4, 4, 2)).astype(np.float32)
    key, reference = jax.random.key(0), nn.BatchNorm(use_running_average=False, momentum=0.9)
    actual = BatchNorm().apply(BatchNorm().init(key, x, True), x, True, mutable=["batch_stats"])
    expected = reference.apply(reference.init(key, x), x, mutable=["batch_stats"])
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), actual, expected)
