import numpy as np
import pytest

from ssl_cotrain.algorithms.temperature_scaling import fit_temperature, match_temperature

RNG = np.random.default_rng(0)
CALIBRATED_LOGITS = RNG.normal(0, 2, (4000, 5))
LABELS = (CALIBRATED_LOGITS + RNG.gumbel(size=CALIBRATED_LOGITS.shape)).argmax(1)


def test_fit_temperature_undoes_overconfidence():
    assert fit_temperature(3 * CALIBRATED_LOGITS, LABELS) == pytest.approx(3, rel=0.1)


def test_match_temperature_undoes_overconfidence():
    accuracy = (CALIBRATED_LOGITS.argmax(1) == LABELS).mean()
    assert match_temperature(3 * CALIBRATED_LOGITS, accuracy) == pytest.approx(3, rel=0.1)
