import jax.numpy as jnp
import numpy as np
import pytest

from ssl_cotrain.algorithms import gates
from ssl_cotrain.comparison.criterion_metrics import compute_aurc, measure_criterion


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([3, 2, 1], (0 + 0 + 1 / 3) / 3),
        ([1, 2, 3], (1 + 1 / 2 + 1 / 3) / 3),
        ([1, 1, 1], 1 / 3),
        ([1, -np.inf, -np.inf], (0 + 1 / 4 + 1 / 3) / 3),
    ],
)
def test_aurc_averages_the_risk_over_all_coverages(scores, expected):
    aurc = compute_aurc(np.float32(scores), np.array([True, True, False]))
    assert aurc == pytest.approx(expected)


class RunningMeanGate:
    def init(self, num_classes):
        return jnp.float32(0)

    def update(self, state, scored, progress):
        state = 0.99 * state + 0.01 * scored.scores.mean()
        return state, jnp.float32(scored.scores > state)


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (gates.Threshold(0.5, 0.99), 0.75),
        (gates.TopFraction(0.5), 0.5),
        (gates.SelfAdaptive(), None),
        (RunningMeanGate(), None),
    ],
)
def test_coverage_is_reported_only_for_a_gate_without_learned_state(gate, expected):
    scored = gates.Scored(jnp.zeros((1, 4), int), jnp.array([[0.9, 0.8, 0.6, 0.4]]))
    assert measure_criterion(gate, scored, np.zeros(4), 2).metrics["coverage"] == expected
