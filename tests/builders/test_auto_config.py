import numpy as np
import optax
import pytest

import ssl_cotrain
from ssl_cotrain.builders.auto_config import adapt_to_shape
from ssl_cotrain.pipeline.run_plan import plan_run

LABELS = np.arange(240) % 3 - 1  # A third of the images are unlabeled.


def make_images(channels=3):
    return np.random.default_rng(0).integers(0, 128, (len(LABELS), 8, 8, channels), np.uint8)


def resolve_config(directory, images, overrides=None, name="default", labels=LABELS):
    np.savez(directory / "x.npz", x_train=images, y_train=labels)
    overrides = {"data.source": f"{directory}/x.npz", **(overrides or {})}
    return plan_run(ssl_cotrain.get_config(name, overrides=overrides)).config


@pytest.mark.parametrize(
    ("name", "channels", "overrides", "expected_strength"),
    [
        ("default", 3, {}, 0.6),
        ("default", 3, {"data.num_labels": 8}, 1.0),
        ("default", 3, {"augment.strength": 2.0}, 2.0),
        ("default", 3, {"train.scale": "large"}, 1.0),
        ("default", 1, {}, 1.0),
        ("supervised", 3, {}, 1.0),
    ],
)
def test_strength_is_reduced_only_at_small_scale_on_a_color_pool_with_many_labels(
    tmp_path, name, channels, overrides, expected_strength
):
    config = resolve_config(tmp_path, make_images(channels), overrides, name)
    assert config.augment.strength == expected_strength


@pytest.mark.parametrize(("class_brightness", "expected"), [(0, True), (60, False)])
def test_images_are_standardized_unless_brightness_depends_on_the_class(
    tmp_path, class_brightness, expected
):
    images = make_images() + np.uint8(class_brightness * (LABELS + 1)).reshape(-1, 1, 1, 1)
    assert resolve_config(tmp_path, images).model.standardize is expected


@pytest.mark.parametrize(("channels", "expected"), [(3, True), (1, False)])
def test_only_color_images_are_whitened(tmp_path, channels, expected):
    assert resolve_config(tmp_path, make_images(channels)).model.whiten is expected


@pytest.mark.parametrize(
    ("channels", "num_labels", "expected"), [(3, 8, 4), (3, 100, 49), (1, 8, 49)]
)
def test_last_map_is_coarse_only_for_color_images_with_few_labels(
    tmp_path, channels, num_labels, expected
):
    config = resolve_config(tmp_path, make_images(channels), {"data.num_labels": num_labels})
    assert config.model.max_cells == expected


@pytest.mark.parametrize("flip", [False, True])
def test_network_predicts_with_flips_only_if_it_trains_with_them(tmp_path, flip):
    overrides = {"augment.flip": flip}
    assert resolve_config(tmp_path, make_images(), overrides).predict.flip is flip


def test_optax_optimizer_keeps_its_own_learning_rate(tmp_path):
    overrides = {"train.optimizer": optax.lion(1e-4)}
    assert resolve_config(tmp_path, make_images(), overrides).train.learning_rate == 1


@pytest.mark.parametrize(("channels", "is_from_scratch"), [(1, False), (3, False), (5, True)])
def test_large_images_are_trained_from_scratch_only_if_multi_band(channels, is_from_scratch):
    config, _ = adapt_to_shape(ssl_cotrain.get_config("default"), (100, 100, channels))
    assert (config.model.backbone == "cnn") is is_from_scratch


@pytest.mark.parametrize(("max_degrees", "expected"), [(1, 0.3), (90, 1.0)])
def test_geometric_distortion_is_reduced_only_for_registered_images(
    tmp_path, max_degrees, expected
):
    rng = np.random.default_rng(0)
    angles = np.deg2rad(rng.uniform(-max_degrees, max_degrees, (len(LABELS), 1, 1)))
    rows, columns = np.indices((24, 24)) - 11.5
    offsets = rows * np.cos(angles) + columns * np.sin(angles)
    images = np.uint8(255 * np.exp(-(offsets**2) / 4 - (rows**2 + columns**2) / 50))
    assert resolve_config(tmp_path, images).augment.geometry == expected


@pytest.mark.parametrize(
    ("channels", "num_labels", "expected"),
    [(3, 100, "nearest"), (3, 8, "bilinear"), (1, 100, "bilinear")],
)
def test_only_color_images_with_many_labels_are_resampled_without_blur(
    tmp_path, channels, num_labels, expected
):
    config = resolve_config(tmp_path, make_images(channels), {"data.num_labels": num_labels})
    assert config.augment.interpolation == expected


@pytest.mark.parametrize(("steps", "expected"), [(300, 0.5), (2000, 0.2), (20_000, 0.1)])
def test_longer_runs_drop_propagated_labels_at_an_earlier_fraction(tmp_path, steps, expected):
    assert resolve_config(tmp_path, make_images(), {"train.steps": steps}).guesses.until == expected
