import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ssl_cotrain.training.batching import collect_examples, iterate_dispatches, sample_batches
from ssl_cotrain.training.method import Phase
from ssl_cotrain.training.state import init_pseudo_label_table

TABLE = init_pseudo_label_table(num_views=1, pool_size=6)


def load_batches(method, data, round_index=0, start_step=0):
    dispatches = iterate_dispatches(method, data, TABLE, 0, round_index, start_step)
    return [dispatch.batch for dispatch in dispatches]


def test_each_epoch_has_every_example_once():
    epochs = np.concatenate(list(itertools.islice(sample_batches([0], 6, 4), 3))).reshape(2, 6)
    assert_array_equal(np.sort(epochs), [np.arange(6)] * 2)
    assert (epochs[0] != epochs[1]).any()


def test_balanced_epoch_samples_classes_equally():
    labels = np.array([0] * 7 + [2])
    assert_array_equal(np.bincount(labels[next(sample_batches([0], 8, 8, labels))]), [4, 0, 4])


def test_accepted_source_has_the_tables_rows_labels_and_weights(vector_data):
    table = init_pseudo_label_table(num_views=2, pool_size=6)
    table.labels[1, 3], table.weights[1, 3] = 1, 0.5
    examples = collect_examples(Phase(("accepted",)), vector_data, table)
    assert [column.tolist() for column in examples] == [[5], [[0, 1]], [[0, 0.5]]]


def test_early_phase_excludes_the_calibration_set(vector_data):
    data = vector_data._replace(calibration_set=vector_data.labeled.take([1]))
    phase = Phase(("labels",), excludes_calibration_set=True)
    assert_array_equal(collect_examples(phase, data, TABLE).rows, [1, 7, 8])


def test_example_indices_count_the_pool_and_then_the_labels(make_linear_method, vector_data):
    rows = np.concatenate([vector_data.pool_indices, vector_data.labeled.indices])
    for batch in load_batches(make_linear_method(), vector_data):
        assert batch.pool.indices.max() < 6 <= batch.labeled.indices.min()
        for part in (batch.labeled, batch.pool):
            assert_array_equal(part.inputs.main[..., 0], rows[part.indices])


def test_resumed_round_continues_with_the_same_batches(make_linear_method, vector_data):
    resumed = load_batches(make_linear_method(), vector_data, start_step=3)
    jax.tree.map(assert_array_equal, resumed, load_batches(make_linear_method(), vector_data)[3:])


def test_last_dispatch_is_padded_with_inactive_steps(make_linear_method, vector_data):
    batches = load_batches(make_linear_method(steps_per_dispatch=3), vector_data)
    assert [batch.is_active.sum() for batch in batches] == [3, 1]


@pytest.mark.parametrize(("cycle_per_round", "expected"), [(False, [0.5, 0.75]), (True, [0, 0.5])])
def test_learning_rate_cycle(make_linear_method, vector_data, cycle_per_round, expected):
    method = dataclasses.replace(
        make_linear_method(rounds=((Phase(("labels",), min_steps=2),),) * 2),
        learning_rate=lambda progress: progress,
        cycle_per_round=cycle_per_round,
    )
    batches = load_batches(method, vector_data, round_index=1)
    assert_allclose([batch.learning_rate.item() for batch in batches], expected)
