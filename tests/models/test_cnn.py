import jax
import numpy as np
import pytest

from ssl_cotrain.models import cnn, convolution, resnet
from ssl_cotrain.models.classifier import Classifier, Inputs, apply_deterministic, init_classifier


@pytest.mark.parametrize("shape", [(1, 256, 1), (96, 64, 3)])
@pytest.mark.parametrize(
    "backbone",
    [
        cnn.SmallCNN(hidden=8),
        cnn.SmallCNN(standardize=True, whiten=True),
        cnn.BankCNN(),
        resnet.WideResNet(),
        resnet.ResNet(),
    ],
)
def test_networks_take_any_shape(backbone, shape):
    view, inputs = Classifier(backbone, 50), Inputs(np.zeros((2, *shape), np.uint8))
    logits, _ = jax.eval_shape(
        lambda: apply_deterministic(view, init_classifier(view, jax.random.key(0), inputs), inputs)
    )
    assert logits.shape == (2, 50)


def test_standardize_images_removes_brightness_and_contrast():
    images = np.random.default_rng(0).normal(size=(2, 6, 6, 3)).astype(np.float32)
    gains = np.float32([0.7, 3]).reshape(2, 1, 1, 1)
    np.testing.assert_allclose(
        cnn.standardize_images(gains * images + gains), cnn.standardize_images(images), atol=0.03
    )


def test_standardize_images_maps_a_constant_image_to_zero():
    assert not cnn.standardize_images(np.ones((1, 4, 4, 3), np.float32)).any()


def test_decorrelate_patches_is_orthonormal():
    basis = cnn.decorrelate_patches(np.eye(12, dtype=np.float32))
    np.testing.assert_allclose(basis @ basis.T, np.eye(12), atol=1e-6)


def test_decorrelate_patches_puts_a_uniform_color_in_the_first_three_coefficients():
    image = np.broadcast_to(np.float32([0.2, 0.9, 0.4]), (1, 2, 2, 3))
    coefficients = cnn.decorrelate_patches(convolution.space_to_depth(image)).ravel()
    assert (abs(coefficients) > 1e-6).tolist() == [True] * 3 + [False] * 9


@pytest.mark.parametrize("network_class", [cnn.SmallCNN, cnn.BankCNN, cnn.Perceptron])
def test_hidden_width_zero_omits_the_dense_layer(network_class):
    images = np.zeros((1, 8, 8, 1), np.float32)
    variables = jax.eval_shape(
        lambda: network_class(hidden=0).init(jax.random.key(0), images, False)
    )
    assert "Dense_0" not in variables.get("params", {})
