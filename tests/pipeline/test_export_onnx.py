import dataclasses
import json
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, make_small_flags, make_stripes
from tiny_backbones import write_siglip, write_vit

import ssl_cotrain
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.errors import UserError
from ssl_cotrain.features.encoder import Encoder
from ssl_cotrain.features.pretext_training import resize_to_squares
from ssl_cotrain.models.classifier import init_classifier
from ssl_cotrain.pipeline import export_onnx
from ssl_cotrain.pipeline.export import export
from ssl_cotrain.pipeline.trained_model import Model

STORED = ROOT / "tests" / "stored" / "version_1"
RUN_WITHOUT_JAX = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
numpy.save("actual.npy", session.run(None, {"images": numpy.load("images.npy")})[0])
assert "jax" not in sys.modules
"""


def make_ambiguous_images(shape):
    """Mixtures of two classes, on which the probabilities are not saturated."""
    images = make_stripes(8)[0].astype(float)
    mixtures = (images[1:] + images[:-1]) / 2
    return np.broadcast_to(mixtures[..., None], (len(mixtures), *shape)).astype(np.uint8)


def assert_same_probabilities(actual, model, inputs):
    expected = model.predict_proba(inputs)
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    np.testing.assert_array_equal(actual.argmax(1), expected.argmax(1))


def check_conversion(model, inputs=None):
    inputs = make_ambiguous_images(model.encoder.shape) if inputs is None else inputs
    session = onnxruntime.InferenceSession(export_onnx.convert_to_onnx(model))
    assert_same_probabilities(session.run(None, {"images": inputs})[0], model, inputs)


def test_exported_file_runs_without_jax_and_describes_its_input(trained_workdir, tmp_path):
    path = export(trained_workdir, "onnx", tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == [0, 1, 2]
    assert json.loads(metadata["input_range"]) == [0, 255]
    images = make_ambiguous_images(json.loads(metadata["input_shape"]))
    np.save(tmp_path / "images.npy", images)
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_JAX], cwd=tmp_path, check=True)
    actual = np.load(tmp_path / "actual.npy")
    assert_same_probabilities(actual, ssl_cotrain.load(trained_workdir), images)


def test_cotraining_model_converts_with_both_backbones(run_cli, npz_path, tmp_path):
    backbones = f"{write_siglip(tmp_path / 'siglip')}+{write_vit(tmp_path / 'dinov2')}"
    flags = make_small_flags(model__backbone=backbones)
    run_cli("train", npz_path, f"--workdir={tmp_path}/run", *flags)
    model = ssl_cotrain.load(tmp_path / "run")
    pool_images = np.load(npz_path)["x_train"][20:24, ..., None].repeat(3, axis=-1)
    check_conversion(model, np.concatenate([make_ambiguous_images((8, 8, 3)), pool_images]))


def test_pretext_networks_convert():
    check_conversion(ssl_cotrain.load(STORED / "dssco"))


def test_user_module_with_mc_dropout_converts():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.Dropout(0.5, deterministic=not train)(x.reshape(len(x), -1))
            return nn.Dense(8)(x)

    config = override_config(
        ssl_cotrain.load(STORED / "finished").config,
        {"model.backbone": Network(), "predict.passes": 4},
    )
    model = Model(config, [0, 1, 2], Encoder((8, 8, 1)))
    example = model.encoder.make_example_inputs()
    variables = init_classifier(model.predictor.views[0], jax.random.key(0), example)
    check_conversion(dataclasses.replace(model, variables=(variables,), temperature=0.02))


@pytest.mark.parametrize("shape", [(64, 64, 3), (20, 16, 1), (30, 64, 3)])
def test_pretext_input_is_resized_as_in_training(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    actual = jax.jit(export_onnx._resize_to_square)(image)
    differences = np.abs(np.int32(actual) - resize_to_squares(image[None])[0])
    assert differences.max() <= 1
    assert differences.mean() < 0.02


def test_conversion_that_changes_the_probabilities_is_rejected(trained_workdir, monkeypatch):
    monkeypatch.setattr(export_onnx, "_serialize_model", lambda *_: b"")
    monkeypatch.setattr(export_onnx, "_run_onnx", lambda *_: np.full(3, np.nan))
    with pytest.raises(UserError, match="a probability changes"):
        export_onnx.convert_to_onnx(ssl_cotrain.load(trained_workdir))


def test_missing_extra_is_named(trained_workdir, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(UserError, match=r"\[onnx\]"):
        export(trained_workdir, "onnx", tmp_path / "model.onnx")
