import json
import os

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from tiny_backbones import write_json, write_siglip, write_vit

from ssl_cotrain.errors import UserError
from ssl_cotrain.features import weight_files
from ssl_cotrain.features.encoder import apply_backbone
from ssl_cotrain.features.pretrained_weights import load_backbone
from ssl_cotrain.storage.hashing import compute_digest

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)


def load(directory, **options):
    return load_backbone(str(directory), 8, **options)


def compute_features(directory, dtype="float32"):
    backbone = load(directory)
    return np.asarray(
        jax.jit(apply_backbone, static_argnums=(0, 3))(
            backbone.module, backbone.variables, IMAGE, dtype
        )
    )[0]


def update_json(path, **values):
    write_json(path, json.loads(path.read_text()) | values)


# The expected values are those of `transformers` 5.27 on the same files and image.
@pytest.mark.parametrize(
    ("model_type", "activation", "expected"),
    [
        ("dinov2", "gelu", [-0.3864, -0.8644, 0.2944, -0.7292]),
        ("dinov2_with_registers", "gelu", [-0.4155, -0.8639, 0.2984, -0.7277]),
        ("vit", "gelu", [1.2294, -0.6513, 0.79, -0.6991]),
        ("vit", "quick_gelu", [1.2266, -0.6518, 0.7894, -0.6991]),
        ("vit", "relu", [1.1943, -0.6545, 0.7765, -0.7014]),
    ],
)
def test_vision_transformer_matches_pytorch(tmp_path, model_type, activation, expected):
    features = compute_features(write_vit(tmp_path, model_type, hidden_act=activation))
    np.testing.assert_allclose(features[[0, 15, 16, 31]], expected, atol=2e-4)


def test_siglip_vision_tower_matches_pytorch(tmp_path):
    features = compute_features(write_siglip(tmp_path))
    np.testing.assert_allclose(features[[0, -1]], [-1.8909, 0.4753], atol=2e-4)


def test_siglip_sees_the_square_of_its_training(tmp_path):
    module = load_backbone(str(write_siglip(tmp_path)), 224).module
    assert module.get_input_size(224, 168) == (8, 8)


def test_bfloat16_features_are_close_to_float32_features(tmp_path):
    write_siglip(tmp_path)
    actual, expected = compute_features(tmp_path, "bfloat16"), compute_features(tmp_path)
    assert actual.dtype == np.float32
    assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_sharded_bfloat16_weights_load(tmp_path):
    expected = load(write_vit(tmp_path)).variables
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    weight_map = {name: f"{index % 2}.safetensors" for index, name in enumerate(tensors)}
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": weight_map})
    for shard in set(weight_map.values()):
        names = [name for name in tensors if weight_map[name] == shard]
        shard_tensors = {name: tensors[name].astype(jnp.bfloat16) for name in names}
        safetensors.numpy.save_file(shard_tensors, tmp_path / shard)
    chex.assert_trees_all_close(load(tmp_path).variables, expected, rtol=2**-8)


def test_digest_is_that_of_format_version_1(tmp_path):
    content = (write_vit(tmp_path) / "model.safetensors").read_bytes()
    assert load(tmp_path).digest == compute_digest(content, (0.4, 0.5, 0.6), (0.3, 0.2, 0.25), 8)


def test_weights_are_hashed_once(tmp_path, monkeypatch):
    expected = load(write_vit(tmp_path)).digest
    monkeypatch.setattr(weight_files, "hashlib", None)
    assert load(tmp_path).digest == expected


def test_digest_needs_no_writable_cache(tmp_path, monkeypatch):
    expected = load(write_vit(tmp_path)).digest
    monkeypatch.setenv("SSL_COTRAIN_CACHE", str(tmp_path / "config.json" / "cache"))
    assert load(tmp_path).digest == expected


def test_digest_changes_with_weights_of_the_same_size_and_time(tmp_path):
    original = load(write_vit(tmp_path)).digest
    path = tmp_path / "model.safetensors"
    stat = path.stat()
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load(tmp_path).digest != original


def test_vit_without_its_normalization_is_rejected(tmp_path):
    (write_vit(tmp_path, "vit") / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match=r"no preprocessor_config\.json"):
        load(tmp_path)


def test_dinov2_without_its_normalization_reports_the_default(tmp_path, caplog):
    (write_vit(tmp_path) / "preprocessor_config.json").unlink()
    assert load(tmp_path).module.pixel_mean == (0.485, 0.456, 0.406)
    assert "no preprocessor_config.json" in caplog.text


def test_disabled_normalization_is_respected(tmp_path):
    update_json(write_vit(tmp_path) / "preprocessor_config.json", do_normalize=False)
    assert load(tmp_path).module.pixel_std == (1, 1, 1)


def test_version_1_run_keeps_the_preprocessing_that_it_was_trained_with(tmp_path):
    (write_vit(tmp_path, "vit", hidden_act="relu") / "preprocessor_config.json").unlink()
    content = (tmp_path / "model.safetensors").read_bytes()
    digest = compute_digest(content, (0.5,) * 3, (0.5,) * 3, 8)
    backbone = load(tmp_path, stored_digests=[digest])
    assert (backbone.digest, backbone.module.network.spec.activation) == (digest, "gelu")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"model_type": "bert"}, "unsupported model type 'bert'"),
        ({"hidden_act": "mish"}, "hidden_act='mish'"),
        ({"patch_size": None}, "lacks a valid value"),
        ({"num_hidden_layers": 2}, "does not match"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, values, expected):
    update_json(write_vit(tmp_path) / "config.json", **values)
    with pytest.raises(UserError, match=expected):
        compute_features(tmp_path)


def test_truncated_weights_are_rejected(tmp_path):
    os.truncate(write_vit(tmp_path) / "model.safetensors", 5000)
    with pytest.raises(UserError, match="corrupt"):
        compute_features(tmp_path)
