import dataclasses

import jax
import numpy as np
import pytest
from helpers import (
    make_small_config,
    make_stripes,
)

from ssl_cotrain.algorithms.label_propagation import PropagatedLabels
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.evaluation.ood_detection import compute_ood_scores
from ssl_cotrain.pipeline import pool_ood, stages, trainer_setup
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.training import pseudo_labeling


def test_hidden_labels_do_not_affect_the_weights(tmp_path):
    x, y = make_stripes(120)
    np.savez(tmp_path / "all.npz", x_train=x, y_train=y)
    # A shorter run is not stable enough under distortion for any label to be accepted.
    config = make_small_config(
        "default", tmp_path / "all.npz", data__num_labels=12, train__steps=200
    )
    plan = plan_run(config)
    class_names, pool_indices = plan.dataset.train.class_names.copy(), plan.dataset.pool_indices
    class_names[pool_indices] = np.random.default_rng(0).permutation(class_names[pool_indices])
    shuffled = dataclasses.replace(
        plan.dataset, train=plan.dataset.train._replace(class_names=class_names)
    )
    original, permuted = (
        train_model(plan),
        train_model(dataclasses.replace(plan, data=plan.data._replace(dataset=shuffled))),
    )
    jax.tree.map(np.testing.assert_array_equal, original.model.variables, permuted.model.variables)
    assert original.rounds[-1]["pseudo_precision"] > 0.9 > permuted.rounds[-1]["pseudo_precision"]


def test_only_the_last_round_scores_a_large_test_set_whole(monkeypatch, npz_path):
    predicted_counts, measure_round = [], stages.measure_round

    def record_count(dataset, predictions, num_views):
        predicted_counts.append(len(predictions.held_out["test"].labels))
        return measure_round(dataset, predictions, num_views)

    monkeypatch.setattr(stages, "measure_round", record_count)
    for module in (stages, pseudo_labeling):
        monkeypatch.setattr(module, "MONITORED_EXAMPLE_COUNT", 20)
    output = train_model(plan_run(make_small_config("default", npz_path)))
    assert predicted_counts == [20, 20, 60]
    assert output.rounds[1]["test_accuracy"] > 0.9  # The sample is compared with its own labels.


def test_ood_scores_of_several_tasks_are_in_pool_order(monkeypatch, npz_path):
    monkeypatch.setattr(pool_ood, "_EXAMPLES_PER_TASK", 25)
    output = train_model(plan_run(make_small_config("default", npz_path)))
    data = output.data
    expected = compute_ood_scores(output.model.ood_detector, data.inputs.main, data.pool_indices)
    np.testing.assert_allclose(output.ood_scores, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("num_labels", "expected"), [(30, "the stability of"), (75, "15 withheld labels")]
)
def test_labels_are_withheld_for_calibration_only_if_there_are_many(tmp_path, num_labels, expected):
    images, labels = make_stripes(120)
    np.savez(tmp_path / "all.npz", x_train=images, y_train=labels)
    config = make_small_config("default", tmp_path / "all.npz", data__num_labels=num_labels)
    assert train_model(plan_run(config)).calibrated_on.startswith(expected)


@pytest.mark.parametrize(
    ("accuracy", "power", "expected"), [(0.7, 1.0, True), (0.7, 0.0, False), (0.99, 1.0, False)]
)
def test_propagation_decides_whether_counts_are_equalized(
    monkeypatch, npz_path, accuracy, power, expected
):
    propagated = PropagatedLabels(LabeledSet(np.arange(30), np.arange(30) % 3), accuracy)
    monkeypatch.setattr(trainer_setup, "propagate_labels", lambda *_, **__: propagated)
    config = make_small_config("default", npz_path, select__balanced_alignment=power)
    method = stages.encode_run(plan_run(config)).setup.trainer.method
    assert method.step.alignment.equalizes_counts is expected
