import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_small_config, make_small_flags, read_csv_rows

import ssl_cotrain
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.training.inference import Predictor
from ssl_cotrain.training.pseudo_labeling import merge_view_labels, select_pseudo_labels
from ssl_cotrain.training.state import init_round_state

BANK = {"train__epochs": 60.0}


def make_short_config(name, source, **values):
    config = ssl_cotrain.get_config(name)
    if config.train.schedule == "alternating":
        return make_small_config(name, source, **{**BANK, "train__rounds": 10, **values})
    longer = {"train__epochs": 30.0, "train__learning_rate": 0.02, "pretext__epochs": 1.0}
    return make_small_config(
        name, source, **{**(longer if config.train.schedule == "growing" else {}), **values}
    )


def test_a_class_with_no_accepted_image_is_not_forgotten(npz_path):
    config = make_short_config(
        "softmax_threshold", npz_path, select__class_thresholds=(0.4, 0.4, 1.0), loss__entropy=0.0
    )
    last = train_model(plan_run(config)).rounds[-1]
    assert last["class_mix"] == [36, 36, 0]
    assert last["test_accuracy"] > 0.95


def test_three_views_keep_their_labels_and_stop_when_the_pool_is_empty(npz_path):
    config = make_short_config(
        "dssco", npz_path, model__views=3, pretext__tasks=(), train__rounds=9, select__threshold=0.4
    )
    coverage = [row["pseudo_coverage"] for row in train_model(plan_run(config)).rounds]
    assert coverage == sorted(coverage)
    assert coverage[-1] == 1
    assert len(coverage) < 9


@pytest.mark.parametrize(
    ("threshold", "line"), [(2, "No pool image passed"), (0, "Every pool image passed")]
)
def test_none_or_all_accepted_is_a_normal_run(run_cli, npz_path, tmp_path, threshold, line):
    _, err = run_cli(
        "train",
        npz_path,
        "--config=softmax_threshold",
        f"--workdir={tmp_path}",
        *make_small_flags(**BANK, select__threshold=threshold),
    )
    assert line in err
    assert all(
        np.isfinite(float(row["loss_cross_entropy"]))
        for row in read_csv_rows(tmp_path / "rounds.csv")
    )


def test_merged_label_prefers_the_prediction_and_then_the_weight():
    labels, weights = np.array([[0, 0, 0], [1, 1, 1]]), np.array([[0.6, 0.6, 0.4], [1, 1, 0.4]])
    assert merge_view_labels(labels, weights, np.array([0, 2, 0])).tolist() == [0, 1, -1]


class RotatingGate:
    """Accepts one pool example in each round, in the order of their indices."""

    def init(self, num_classes):
        return 0

    def update(self, state, scored, progress):
        return state + 1, jnp.float32(scored.indices == state)[None]


@pytest.mark.parametrize(("keep_accepted", "expected"), [(False, [1]), (True, [0, 1])])
def test_selection_updates_the_table_and_the_gate_state(
    make_linear_method, vector_data, keep_accepted, expected
):
    method = make_linear_method(unlabeled_batch_size=0, selection=None)
    selection = dataclasses.replace(method.selection, gate=RotatingGate())
    rounds = ((dataclasses.replace(method.rounds[0][0], sources=("labels", "accepted")),),) * 2
    method = dataclasses.replace(
        method, selection=selection, rounds=rounds, keep_accepted=keep_accepted
    )
    state, predictor = init_round_state(method, vector_data, 0), Predictor(method.step.views)
    for index in range(2):
        state = state.replace(round=index)
        state, result = select_pseudo_labels(method, selection, predictor, vector_data, 0, state)
    assert np.flatnonzero(state.table.weights[0]).tolist() == expected
    assert np.flatnonzero(result.accepted_labels >= 0).tolist() == expected
    assert state.table.first_round.tolist() == [0, 1, -1, -1, -1, -1]
