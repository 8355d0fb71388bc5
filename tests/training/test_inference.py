import jax
import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.models.classifier import Classifier, Inputs, init_classifier
from ssl_cotrain.models.cnn import Perceptron
from ssl_cotrain.training.inference import Predictor


def test_flip_averages_an_image_and_its_mirror_image():
    view = Classifier(Perceptron(), num_classes=3)
    images = np.random.default_rng(0).normal(0, 50, (2, 3, 4, 1)).astype(np.float32)
    variables = (init_classifier(view, jax.random.key(0), Inputs(images)),)
    plain, mirrored = (
        Predictor((view,)).compute_probabilities(variables, Inputs(x))
        for x in (images, np.flip(images, axis=2))
    )
    actual = Predictor((view,), flip=True).compute_probabilities(variables, Inputs(images))
    assert abs(plain - mirrored).max() > 0.1
    assert_allclose(actual, (plain + mirrored) / 2, atol=1e-6)
