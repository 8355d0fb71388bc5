"""Backbones from a local directory, with random weights under PyTorch's names."""

import dataclasses

import jax
import numpy as np
import pytest
from helpers import make_small_config, make_small_flags, make_stripes, read_result_json
from tiny_backbones import write_vit

import ssl_cotrain
from ssl_cotrain.features import encoder, weight_files
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return str(write_vit(tmp_path_factory.mktemp("dinov2")))


def test_frozen_features_are_computed_once(run_cli, npz_path, backbone, tmp_path, monkeypatch):
    options = make_small_flags(model__backbone=backbone)
    run_cli("prepare", npz_path, *options)
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "_compile_extractor", None)
        patch.setattr(weight_files, "read_variables", None)
        run_cli("train", npz_path, f"--workdir={tmp_path}", *options)
    assert read_result_json(tmp_path)["test_accuracy"] > 0.9
    assert read_result_json(tmp_path)["calibrated_on"].startswith("cross-validation")
    images, labels = make_stripes(30, seed=9)
    assert (ssl_cotrain.load(tmp_path).predict(images) == labels).mean() > 0.9


@pytest.mark.parametrize("name", ["classic_cotraining", "deep_cotraining"])
def test_views_on_frozen_features_are_different_layers(npz_path, backbone, name):
    output = train_model(
        plan_run(
            make_small_config(name, npz_path, model__backbone=backbone, train__learning_rate=0.03)
        )
    )
    assert [view.columns for view in output.model.predictor.views] == [(0, 16), (16, 32)]
    assert output.rounds[-1]["test_accuracy"] > 0.9


def test_fine_tuning_starts_from_the_weights_and_moves_them(npz_path, backbone):
    plan = plan_run(
        make_small_config(
            "supervised",
            npz_path,
            model__backbone=backbone,
            model__finetune=True,
            train__optimizer="adam",
        )
    )
    before = plan.encoder.finetuned.variables["params"]["network"]["patches"]["kernel"]
    after = train_model(plan).model.variables[0]["params"]["backbone"]["network"]["patches"][
        "kernel"
    ]
    assert 0 < np.abs(after - before).max() < 0.05


@pytest.mark.parametrize(
    ("backend", "precision", "expected"),
    [("cpu", "auto", "float32"), ("gpu", "auto", "bfloat16"), ("gpu", "float32", "float32")],
)
def test_frozen_backbones_use_bfloat16_on_an_accelerator(
    backbone, monkeypatch, backend, precision, expected
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    options = {"backbone_names": [backbone], "image_size": 8, "precision": precision}
    assert encoder.load_encoder((8, 8, 3), **options).dtype == expected


def test_each_dtype_has_its_own_cached_features(backbone):
    images, digests = np.full((1, 8, 8, 3), 99, np.uint8), np.array([99], np.uint64)
    in_float32 = encoder.load_encoder((8, 8, 3), backbone_names=[backbone], image_size=8)
    in_bfloat16 = dataclasses.replace(in_float32, dtype="bfloat16")
    expected = in_float32.encode(images, digests).main
    assert (in_bfloat16.encode(images, digests).main != expected).any()
