import flax.linen as nn
import jax
import numpy as np
import pytest

from ssl_cotrain.evaluation.stability import compute_stability, convert_to_accuracy
from ssl_cotrain.models.classifier import Classifier, Inputs, init_classifier
from ssl_cotrain.training.inference import Predictor


class PixelDifference(nn.Module):
    """One feature: the difference of two horizontally adjacent pixels."""

    def __call__(self, x, train):
        return x[:, 4, 4] - x[:, 4, 5]


@pytest.mark.parametrize(("pattern", "expected"), [("ramp", 1.0), ("noise", 0.55)])
def test_confident_predictions_are_stable_only_if_they_survive_distortion(pattern, expected):
    rng = np.random.default_rng(0)
    ramps = 128 + rng.choice([-1, 1], (256, 1, 1, 1)) * np.linspace(-100, 100, 10).reshape(10, 1)
    images = rng.integers(0, 256, (256, 10, 10, 1)) if pattern == "noise" else ramps.repeat(10, 1)
    inputs, view = Inputs(np.uint8(images)), Classifier(PixelDifference(), 2)
    variables = init_classifier(view, jax.random.key(0), inputs)
    variables["params"]["classifier_kernel"] = np.float32([[1e3, -1e3]])
    actual = compute_stability(Predictor((view,)), (variables,), inputs, np.arange(256))
    assert actual == pytest.approx(expected, abs=0.15)


def test_only_a_low_stability_is_discounted():
    stabilities = np.linspace(0.1, 1, 10)
    accuracies = np.array([convert_to_accuracy(stability) for stability in stabilities])
    assert (np.diff(accuracies) > 0).all()
    assert (accuracies[:5] < stabilities[:5] / 2).all()
    assert (accuracies[-3:] == stabilities[-3:]).all()
