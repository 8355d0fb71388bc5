import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssl_cotrain.evaluation.metrics import compute_calibration_error, compute_precision_at_coverage


def test_calibration_error_and_precision_at_coverage():
    confidence, is_correct = np.array([0.9, 0.9, 0.6, 0.6]), np.array([True, False, True, True])
    assert compute_calibration_error(confidence, is_correct) == pytest.approx(0.4)
    assert_allclose(
        compute_precision_at_coverage(confidence, is_correct, np.array([0.25, 1])), [0.5, 0.75]
    )
    assert np.isnan(
        compute_precision_at_coverage(np.array([1, -np.inf]), is_correct[:2], np.array([1.0]))
    )
