import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms import schedules


def test_ramps():
    assert [schedules.Ramp(1, -0.5)(t) for t in (0, 0.5, 1)] == [1, 0.25, -0.5]
    assert_allclose(
        [schedules.GaussianRamp(2, 0.5)(t) for t in (0, 0.25, 0.9)], 2 * np.exp([-5, -1.25, 0])
    )
