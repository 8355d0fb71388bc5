import optax
import pytest
from helpers import make_small_config
from numpy.testing import assert_allclose

import ssl_cotrain
from ssl_cotrain.algorithms.gates import Threshold
from ssl_cotrain.builders.method_builder import build_selection
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.pipeline.trainer_setup import build_model_and_method


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, Threshold(0.98, 0.9)),
        ({"select.criterion": "entropy"}, Threshold(-0.1)),
        ({"select.criterion": ssl_cotrain.Criterion(max, threshold=0.2)}, Threshold(0.2)),
        ({"select.criterion": "margin", "select.threshold": 0.98}, Threshold(0.98)),
        ({"select.criterion": "margin", "select.final_threshold": 0.5}, Threshold(0.9, 0.5)),
    ],
)
def test_criterion_threshold_replaces_only_a_shipped_configs(overrides, expected):
    select = ssl_cotrain.get_config("credible_interval", overrides).select
    assert build_selection(select, num_classes=3).gate == expected


@pytest.mark.parametrize(("threshold", "is_warned"), [(None, True), (0.2, False)])
def test_users_score_under_a_shipped_threshold_is_warned_about(
    threshold, is_warned, npz_path, caplog
):
    criterion = ssl_cotrain.Criterion(max, threshold=threshold)
    plan = plan_run(make_small_config("fixmatch", npz_path, select__criterion=criterion))
    build_model_and_method(plan)
    assert ("meant for probabilities" in caplog.text) == is_warned


def test_flexmatch_takes_the_configs_threshold():
    select = ssl_cotrain.get_config("flexmatch", {"select.threshold": 0.8}).select
    assert build_selection(select, num_classes=3).gate.threshold == Threshold(0.8)


@pytest.mark.parametrize("name", ["freematch", "softmatch"])
@pytest.mark.parametrize(("step_count", "expected"), [(60, 0.9), (5000, 0.98), (2**20, 0.999)])
def test_gate_momentum_scales_with_the_run(name, step_count, expected, npz_path):
    plan = plan_run(make_small_config(name, npz_path, train__steps=step_count))
    assert_allclose(build_model_and_method(plan)[1].selection.gate.momentum, expected)


def test_cross_entropy_weight_reaches_the_method(npz_path):
    plan = plan_run(make_small_config("supervised", npz_path, loss__cross_entropy=0.25))
    assert build_model_and_method(plan)[1].term_weights["cross_entropy"](0.5) == 0.25


def test_objects_replace_every_named_part(npz_path):
    called = set()

    def record_calls(name, function):
        return lambda *args: (called.add(name), function(*args))[1]

    lion = optax.lion(1e-2)
    parts = {
        "train.decay": lambda progress: 1 - progress,
        "loss.ramp_shape": lambda fraction: fraction**2,
        "augment.labelled": lambda key, image: image,
        "augment.teacher": lambda key, image: image,
        "augment.student": lambda key, image: 0.9 * image,
        "select.sharing": lambda labels, weights: (labels, weights),
    }
    overrides = {key: record_calls(key, part) for key, part in parts.items()} | {
        "train.optimizer": lion._replace(update=record_calls("optimizer", lion.update)),
        "pretext.tasks": (record_calls("task", lambda label, image: image * label / 3),),
        "pretext.epochs": 1.0,
        "loss.ramp": 0.5,
        "loss.extra": {"constant": lambda context: 2.0},
    }
    last_round = train_model(plan_run(make_small_config("fixmatch", npz_path, **overrides))).rounds[
        -1
    ]
    assert called == {*parts, "optimizer", "task"}
    assert last_round["loss_constant"] == 2
    assert last_round["test_accuracy"] > 0.9
