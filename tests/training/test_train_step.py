import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import make_small_config
from numpy.testing import assert_allclose, assert_array_equal

from ssl_cotrain.errors import UserError
from ssl_cotrain.pipeline import runtime
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model
from ssl_cotrain.storage.checkpoint import load_arrays, restore_tree, save_arrays
from ssl_cotrain.training.method import Phase
from ssl_cotrain.training.rounds import copy_state_to_host, train_round
from ssl_cotrain.training.state import cache_on_devices, init_round_state
from ssl_cotrain.training.stored_state import deserialize_state, serialize_state

ONE_STEP = ((Phase(("labels",), min_steps=1),),)
NO_POOL_BATCH = {"unlabeled_batch_size": 0, "selection": None}


class CountingTerm:
    """Counts each pool example's visits, and trains a scalar on its square."""

    optimizer = optax.sgd(0.25)

    def init_state(self, setup):
        return jnp.zeros(setup.num_examples)

    def init_params(self, key, setup):
        return 1.0

    def __call__(self, context):
        return context.params**2, context.state.at[context.pool.indices].add(1)


def record_states(method, data, state=None):
    """Returns the states on the host: the initial one, and one after each dispatch."""
    steps = train_round(method, data, 0, state or init_round_state(method, data, 0))
    return [copy_state_to_host(state) for state, _ in steps]


def get_bias(state, field="variables"):
    return getattr(state.train_state.views[0], field)["params"]["classifier_bias"]


def test_step_descends_the_weighted_sum_of_the_terms(make_linear_method, vector_data):
    terms = (
        lambda context: context.labelled.logits[..., 0].mean(),
        lambda context: context.pool.logits[..., 1].mean(),
    )
    method = dataclasses.replace(
        make_linear_method(terms, ONE_STEP, ema_decay=0.99),
        term_weights={"first": lambda _: 1.0, "second": lambda _: -3.0},
    )
    state = record_states(method, vector_data)[-1]
    # Nesterov momentum of 0.9 multiplies the first gradient by 1.9, and the first EMA decay is 0.1.
    expected = -0.1 * 1.9 * np.array([1, -3])
    assert_allclose(get_bias(state), expected, rtol=1e-5)
    assert_allclose(get_bias(state, "ema_variables"), 0.9 * expected, rtol=1e-5)


def test_teacher_has_no_gradient(make_linear_method, vector_data):
    method = make_linear_method((lambda context: context.pool.teacher[..., 0].sum(),), ONE_STEP)
    assert not get_bias(record_states(method, vector_data)[-1]).any()


def test_term_state_and_params_are_updated_and_checkpointed(
    make_linear_method, vector_data, tmp_path
):
    method, path = make_linear_method((CountingTerm(),)), tmp_path / "checkpoint"
    states = record_states(method, vector_data)
    save_arrays(path, serialize_state(states[1]), {})
    restored = restore_tree(serialize_state(states[0]), load_arrays(path)[0], path)
    resumed = record_states(method, vector_data, deserialize_state(restored))[-1]
    for state in (states[-1], resumed):
        assert_array_equal(state.train_state.terms[0].state, [2] * 6 + [0] * 4)
        assert state.train_state.terms[0].params == 0.5**4


def test_fused_steps_on_cached_inputs_give_the_same_state(make_linear_method, vector_data):
    cached = cache_on_devices(vector_data, max_bytes=1e6)
    assert cached.device_inputs is not None
    actual = record_states(make_linear_method(steps_per_dispatch=3), cached)[-1]
    expected = record_states(make_linear_method(), vector_data)[-1]
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), actual, expected)


@pytest.mark.parametrize("reduce", [jnp.mean, jnp.max])
def test_reduction_over_an_empty_pool_batch_is_diagnosed(make_linear_method, vector_data, reduce):
    method = make_linear_method((lambda context: reduce(context.pool.logits),), **NO_POOL_BATCH)
    with pytest.raises(UserError, match=r"train\.pool_batch > 0"):
        record_states(method, vector_data)


@pytest.mark.parametrize(
    ("term", "message"),
    [(lambda context: context.labelled.logits, "a scalar"), (lambda _: (0.0, ()), "init_state")],
)
def test_term_with_a_wrong_result_is_rejected(make_linear_method, vector_data, term, message):
    with pytest.raises(UserError, match=message):
        record_states(make_linear_method((term,)), vector_data)


def test_term_that_changes_its_states_shape_is_rejected(make_linear_method, vector_data):
    class ShrinkingTerm(CountingTerm):
        def __call__(self, context):
            return 0.0, context.state[1:]

    with pytest.raises(UserError, match=r"float32\[10\], got float32\[9\]"):
        record_states(make_linear_method((ShrinkingTerm(),)), vector_data)


def test_augmentation_that_changes_the_shape_is_rejected(make_linear_method, vector_data):
    method = make_linear_method(student_augmentation=lambda key, vector: vector[:1])
    with pytest.raises(UserError, match="must keep an example's shape"):
        record_states(method, vector_data)


def test_later_rounds_compile_nothing(npz_path, monkeypatch):
    monkeypatch.setattr(runtime, "_MAX_MEMORY_MAPS", 10**9)

    def train_rounds(round_count, seed):
        values = {"train__epochs": 60.0, "train__rounds": round_count, "seed": seed}
        values["model__hidden"] = 9  # No other test compiles this network.
        return train_model(plan_run(make_small_config("credible_interval", npz_path, **values)))

    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
    )
    train_rounds(1, seed=0)
    first_run_count = len(compilations)
    assert len({row["pseudo_coverage"] for row in train_rounds(10, seed=1).rounds}) > 1
    assert len(compilations) == first_run_count > 0
