"""Every shipped config learns what only the pool can teach."""

import jax
import numpy as np
import pytest
from helpers import make_small_config, make_stripes

import ssl_cotrain
from ssl_cotrain.builders.loss_builder import POOL_LOSS_TERMS
from ssl_cotrain.builders.method_builder import uses_unlabeled_batch
from ssl_cotrain.configuration.loader import list_shipped_configs, override_config
from ssl_cotrain.pipeline.run_plan import plan_run, resolve_config
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.pipeline.trainer_setup import build_model_and_method

LABEL_COUNT, POOL_SIZE, TEST_SIZE = 12, 240, 60
MIN_ACCURACY = 0.9
CONFIGS_WITHOUT_POOL = ("supervised", "co_teaching")
# These smooth the predictions on the pool, and have no term that fits a pseudo-label.
REGULARIZERS = {
    "deep_cotraining": ("agreement", "adversarial"),
    "improved_gan": ("gan",),
    "ladder": ("ladder",),
    "temporal_ensembling": ("temporal_ensembling",),
    "vat": ("vat",),
}
# These never recover from a wrong first label: they keep it, or have no threshold.
UNCORRECTED_CONFIGS = ("dssco", "dssco_joint", "pseudo_label")
SELF_TRAINING_CONFIGS = sorted(
    {*list_shipped_configs()} - {*CONFIGS_WITHOUT_POOL, *REGULARIZERS, *UNCORRECTED_CONFIGS}
)
SCHEDULE_OVERRIDES = {
    "steps": {"train.steps": 200},
    "alternating": {"train.epochs": 60.0, "train.rounds": 20},
    "growing": {"train.epochs": 4.0, "train.fewest_steps": 60, "train.rounds": 4},
}
# These tests are of the methods, so the network and the distortion do not adapt to the stripes.
FIXED_ADAPTIVE_VALUES = {"model.max_cells": 49, "augment.strength": 1.0, "augment.geometry": 1.0}
POOL_REMOVAL = {
    **{f"loss.{name}": 0.0 for name in POOL_LOSS_TERMS},
    "select.criterion": "softmax_threshold",
    "select.threshold": 2.0,
    "select.final_threshold": None,
    "guesses.share": 0.0,
}


def fade_stripes(key, image):
    return image + jax.random.uniform(key) * (image.mean((0, 1)) - image)


# With their shipped values, these label the faintest images before they have learned the tints.
CONFIG_OVERRIDES = {
    **{
        name: {"augment.student": fade_stripes}
        for name in ("flexmatch", "freematch", "mean_teacher", "mixmatch", "softmatch")
    },
    "classic_cotraining": {"select.threshold": 0.995},
    # These accept the whole pool at once and end early. No image of it lacks stripes, so without
    # fading it is chance whether they learn the tints.
    "dssco": {"augment.labelled": fade_stripes, "train.fewest_steps": 100},
    "dssco_joint": {"augment.labelled": fade_stripes},
    "ups": {"select.threshold": 0.8, "augment.labelled": fade_stripes, "train.fewest_steps": 100},
}


def make_tinted_stripes(contrast, tint, seed):
    """Returns images whose class shows in their stripes and in their tint, and the classes."""
    stripes, labels = make_stripes(len(contrast), seed)
    pattern = contrast[:, None, None] * (stripes - 125.0)
    color = tint * (np.eye(3)[labels] - 1 / 3)
    noise = np.random.default_rng(seed).normal(0, 10, (len(labels), 8, 8, 3))
    images = 125 + pattern[..., None] + color[:, None, None] + noise
    return images.clip(0, 255).astype(np.uint8), labels


def write_tinted_data(directory, min_contrast, tint):
    """Labelled images have only stripes, and test images only a tint. The pool links the two."""
    x_labeled, y_labeled = make_tinted_stripes(np.ones(LABEL_COUNT), tint=0, seed=0)
    contrast = np.linspace(min_contrast, 1.3, POOL_SIZE).clip(0, 1)
    x_pool, _ = make_tinted_stripes(contrast, tint, seed=1)
    x_test, y_test = make_tinted_stripes(np.zeros(TEST_SIZE), tint, seed=2)
    np.savez(
        directory / "tinted.npz",
        x_train=np.concatenate([x_labeled, x_pool]),
        y_train=np.concatenate([y_labeled, np.full(POOL_SIZE, -1)]),
        x_test=x_test,
        y_test=y_test,
    )
    return directory / "tinted.npz"


@pytest.fixture(scope="module")
def tinted_path(tmp_path_factory):
    return write_tinted_data(tmp_path_factory.mktemp("data"), min_contrast=0, tint=50)


def train_config(name, source, overrides=None):
    """Returns the last round's metrics."""
    config = make_small_config(name, source, pretext__epochs=1.0)
    config = override_config(config, FIXED_ADAPTIVE_VALUES)
    config = override_config(config, SCHEDULE_OVERRIDES[config.train.schedule])
    if uses_unlabeled_batch(config):
        config.train.pool_batch = 24
    if config.train.optimizer == "adam":
        config.train.learning_rate = 0.02
    config = override_config(config, CONFIG_OVERRIDES.get(name))
    plan = plan_run(override_config(config, overrides))
    return train_model(plan).rounds[-1]


@pytest.mark.parametrize("name", SELF_TRAINING_CONFIGS)
def test_config_learns_from_the_pool(name, tinted_path):
    assert train_config(name, tinted_path)["test_accuracy"] > MIN_ACCURACY


@pytest.fixture
def enable_optimizations():
    """Pretext networks are large enough that running them unoptimized costs more than it saves."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.mark.usefixtures("enable_optimizations")
@pytest.mark.parametrize("name", UNCORRECTED_CONFIGS)
def test_config_learns_from_a_pool_of_distinct_stripes(name, tmp_path):
    # Every pool image shows its stripes, so that its first pseudo-label can be correct. The frozen
    # pretext features of `dssco` show them even when faded, so it needs a stronger tint.
    path = write_tinted_data(tmp_path, min_contrast=0.35, tint=120 if name == "dssco" else 70)
    assert train_config(name, path)["test_accuracy"] > MIN_ACCURACY


@pytest.mark.parametrize(("name", "terms"), REGULARIZERS.items())
def test_regularizer_minimizes_its_terms_on_the_pool(name, terms, tinted_path):
    # A negligible weight keeps a term's column, and the compiled step.
    baseline = train_config(name, tinted_path, {f"loss.{term}": 1e-20 for term in terms})
    metrics = train_config(name, tinted_path)
    for term in terms:
        assert 0 < metrics[f"loss_{term}"] < 0.7 * baseline[f"loss_{term}"]


@pytest.mark.parametrize("name", CONFIGS_WITHOUT_POOL)
def test_config_learns_from_the_labels(name, npz_path):
    assert train_config(name, npz_path)["test_accuracy"] > MIN_ACCURACY


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("fixmatch", {"select.threshold": 2.0}), ("credible_interval", POOL_REMOVAL)],
)
def test_config_that_accepts_nothing_fails_the_learning_test(name, overrides, tinted_path):
    assert train_config(name, tinted_path, overrides)["test_accuracy"] < MIN_ACCURACY


@pytest.mark.parametrize("name", list_shipped_configs())
def test_a_few_labels_make_no_config_too_short_to_learn(name, npz_path):
    plan = plan_run(ssl_cotrain.get_config(name, {"data.source": str(npz_path)}))
    _, method = build_model_and_method(plan)
    step_counts = [
        sum(phase.count_steps(12, method.step.batch_size) for phase in phases)
        for phases in method.rounds
    ]
    assert (step_counts[-1] if method.restart else sum(step_counts)) >= 200


@pytest.mark.parametrize(
    ("name", "label_count"),
    [
        ("dssco:mnist", 12_000),
        ("dssco:cifar10", 4000),
        ("dssco:cifar100", 4000),
        ("dssco:svhn", 1000),
        ("credible_interval:mnist", 100),
    ],
)
def test_config_argument_sets_the_papers_data(name, label_count):
    config = resolve_config(ssl_cotrain.get_config(name))
    assert config.data.num_labels == label_count
    assert config.data.source.startswith(f"tfds:{name.split(':')[1]}")


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "svhn"])
def test_dssco_finetunes_an_imagenet_resnet(dataset):
    model = ssl_cotrain.get_config(f"dssco:{dataset}").model
    assert (model.backbone, model.finetune) == ("timm/resnet50.a1_in1k", True)
