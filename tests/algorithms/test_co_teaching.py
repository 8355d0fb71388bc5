import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.co_teaching import CoTeaching

# Each view's probability of the target, for two examples.
PROBABILITIES = np.array([[0.9, 0.3], [0.2, 0.6]])


@pytest.mark.parametrize(
    ("progress", "expected"),
    [(0.0, -np.log(PROBABILITIES).sum() / 2), (0.05, -np.log(0.3) - np.log(0.2))],
)
def test_each_view_trains_on_its_peers_small_loss_examples(make_linear_context, progress, expected):
    kernels = np.log(np.stack([PROBABILITIES, 1 - PROBABILITIES], axis=-1))
    context = make_linear_context(kernels, np.eye(2), 0, np.eye(2), progress=progress)
    assert_allclose(CoTeaching(forget_rate=0.5)(context), expected, rtol=1e-5)
