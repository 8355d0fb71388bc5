"""Co-training on synthetic views. Most tests share one shape, and so one compilation."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression

import ssl_cotrain
from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.builders import cotraining_builder
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.training import cotraining_problem, cotraining_step
from ssl_cotrain.training.inference import Predictor, predict_and_score
from ssl_cotrain.training.state import UNLABELED, TrainingData
from ssl_cotrain.training.trainer import RoundEnd, run_rounds

NUM_CLASSES, NUM_EXAMPLES, VIEW_DIM = 4, 400, 24
VIEW_COLUMNS = ((0, VIEW_DIM), (VIEW_DIM, 2 * VIEW_DIM))
CLASS_MEANS = np.random.default_rng(0).normal(0, 0.45, (NUM_CLASSES, 2 * VIEW_DIM))
# In the first view, each name's embedding is its class's mean under a large common offset.
OFFSET = np.full(2 * VIEW_DIM, 3.0)
TEXT_EMBEDDINGS = (CLASS_MEANS + OFFSET)[:, :VIEW_DIM]
TRUE_LABELS = np.arange(NUM_EXAMPLES) % NUM_CLASSES


def make_clusters(seed=1):
    noise = np.random.default_rng(seed).normal(size=(NUM_EXAMPLES, 2 * VIEW_DIM))
    return np.float32(CLASS_MEANS[TRUE_LABELS] + OFFSET + noise)


def make_trainer(
    vectors, num_labels=8, text=None, labels=TRUE_LABELS, columns=VIEW_COLUMNS, overrides=None
):
    """Labels the first `num_labels` vectors."""
    values = {"train.solver": "cotraining", "train.rounds": 5, "select.threshold": 0.9}
    config = ssl_cotrain.get_config("supervised", overrides=values | (overrides or {}))
    labeled = LabeledSet(np.arange(num_labels), labels[:num_labels])
    data = TrainingData(Inputs(vectors), labeled, np.arange(num_labels, len(vectors)))
    num_classes = int(labels.max()) + 1
    trainer = cotraining_builder.build_cotraining_trainer(
        config, data, num_classes, columns, [text]
    )
    views = cotraining_builder.build_cotraining_views(config, num_classes, columns)
    return trainer, Predictor(views)


class TrainedRun(NamedTuple):
    trainer: object
    predictor: Predictor
    state: object
    selections: list

    @property
    def predictions(self):
        return self.selections[-1].predictions

    def get_accuracy(self, labels=TRUE_LABELS):
        return (self.predictions.labels == labels[self.trainer.data.pool_indices]).mean()


def train(*args, checkpoint_path=None, stop_round=None, **kwargs):
    trainer, predictor = make_trainer(*args, **kwargs)
    selections = []

    def end_round(state, history):
        if state.round == stop_round:
            raise InterruptedError
        state, selection = trainer.select_pseudo_labels(state, predictor)
        selections.append(selection)
        return RoundEnd(state, history)

    progress = run_rounds(
        trainer, checkpoint_path=checkpoint_path, description="", end_round=end_round
    )
    return TrainedRun(trainer, predictor, progress.state, selections)


@functools.cache
def train_on_clusters():
    return train(make_clusters())


def compute_probe_accuracy(vectors, labels, num_labels):
    probe = LogisticRegression(max_iter=1000).fit(vectors[:num_labels], labels[:num_labels])
    return probe.score(vectors[num_labels:], labels[num_labels:])


def test_iterations_improve_on_the_priors_and_on_a_linear_probe():
    run = train_on_clusters()
    first_round_accuracy = (run.selections[0].predictions.labels == TRUE_LABELS[8:]).mean()
    assert run.get_accuracy() > first_round_accuracy + 0.05
    assert run.get_accuracy() > compute_probe_accuracy(make_clusters(), TRUE_LABELS, 8) + 0.1


def test_confidence_is_close_to_the_accuracy():
    run = train(make_clusters(), num_labels=40)
    assert run.predictions.confidence.mean() == pytest.approx(run.get_accuracy(), abs=0.05)


def test_new_examples_get_the_accuracy_and_the_confidence_of_the_pool():
    run = train_on_clusters()
    variables = run.trainer.get_variables(run.state)
    predictions = predict_and_score(run.predictor, variables, Inputs(make_clusters(seed=2)))
    assert (predictions.labels == TRUE_LABELS).mean() > run.get_accuracy() - 0.04
    expected_confidence = run.predictions.confidence.mean()
    assert predictions.confidence.mean() == pytest.approx(expected_confidence, abs=0.03)


def test_model_reproduces_the_leave_one_out_logits_of_training():
    run = train(make_clusters(), text=TEXT_EMBEDDINGS)
    arguments = run.trainer.problem, run.state.terms, run.state.weights
    temperature = cotraining_step.choose_temperature(*arguments)
    expected = cotraining_step.compute_sample_logits(*arguments) / temperature
    [variables] = run.trainer.get_variables(run.state)
    logits, _ = run.predictor.views[0].apply(variables, Inputs(make_clusters()[8:]), train=False)
    assert_allclose(logits, expected, atol=1e-2)


def test_class_names_alone_train_a_classifier():
    assert train(make_clusters(), num_labels=0, text=TEXT_EMBEDDINGS).get_accuracy() > 0.85


def test_misleading_class_names_are_ignored():
    run = train(make_clusters(), text=np.roll(TEXT_EMBEDDINGS, 1, axis=0))
    assert_array_equal(run.predictions.labels, train_on_clusters().predictions.labels)


def test_class_with_neither_label_nor_name_is_never_predicted():
    labels = np.concatenate([np.minimum(TRUE_LABELS[:8], 2), TRUE_LABELS[8:]])
    assert 3 not in train(make_clusters(), labels=labels).predictions.labels


def test_probe_gains_most_weight_where_clusters_are_not_classes():
    vectors = make_clusters()
    direction = np.random.default_rng(3).normal(size=(2 * VIEW_DIM))
    residuals = (vectors - CLASS_MEANS[TRUE_LABELS] - OFFSET) @ direction
    labels = np.int32(residuals > 0)
    vectors += np.float32(3 * CLASS_MEANS[TRUE_LABELS])
    run = train(vectors, num_labels=120, labels=labels)
    assert run.get_accuracy(labels) > compute_probe_accuracy(vectors, labels, 120) - 0.05
    prior_weights = cotraining_step.get_prior_weights(run.trainer.problem, run.state.terms)
    gains = run.state.weights[1:] / prior_weights[1:]  # Without the names, whose weight is 0.
    assert 1 + gains.argmax() == cotraining_step.Term.PROBE


def test_uninformative_view_gets_a_low_weight():
    vectors = make_clusters()
    vectors[:, VIEW_DIM:] = np.random.default_rng(0).permutation(vectors[:, VIEW_DIM:] * 5)
    trainer, _ = make_trainer(vectors, num_labels=120)
    assert trainer.problem.view_weights[1] < 0.15


def test_curved_classes_in_two_dimensions_follow_the_graph():
    vectors, labels = make_moons(NUM_EXAMPLES, noise=0.05, random_state=0)
    run = train(np.float32(vectors), labels=labels, columns=((0, 2),))
    assert run.get_accuracy(labels) > 0.98


def test_criterion_decides_what_the_views_learn_from():
    overrides = {"cotraining.unaccepted_weight": 0.0, "select.threshold": 2.0}
    assert not train(make_clusters(), overrides=overrides).state.soft_labels[:, :-8].any()


def test_agreement_rule_rejects_what_the_views_disagree_on():
    overrides = {"select.criterion": "ensemble_consensus", "select.threshold": 0, "model.views": 2}
    selection = train(make_clusters(), overrides=overrides).selections[-1]
    assert selection.predictions.views_disagree.any()
    assert_array_equal(selection.accepted_labels == UNLABELED, selection.predictions.views_disagree)


def test_dropout_passes_differ():
    overrides = {"select.criterion": "dropout_consensus", "select.passes": 8, "model.dropout": 0.5}
    overrides |= {"select.threshold": 0, "train.rounds": 1}
    accepted_labels = train(make_clusters(), overrides=overrides).selections[-1].accepted_labels
    assert 0 < (accepted_labels == UNLABELED).mean() < 1


def test_resumed_run_equals_an_uninterrupted_one(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    with pytest.raises(InterruptedError):
        train(make_clusters(), checkpoint_path=path, stop_round=2)
    run = train(make_clusters(), checkpoint_path=path)
    assert len(run.selections) == 3
    assert_array_equal(run.predictions.confidence, train_on_clusters().predictions.confidence)


def test_examples_beyond_the_anchor_limits_are_used_and_labeled(monkeypatch):
    monkeypatch.setattr(cotraining_problem, "_MAX_LABELED_ANCHORS", 8)
    run = train(make_clusters(), num_labels=200, overrides={"cotraining.max_examples": 16})
    assert len(run.trainer.problem.vectors) == 24
    assert run.get_accuracy() > 0.8


@pytest.mark.parametrize("pool_size", [0, 1])
def test_two_labels_and_a_tiny_pool_give_a_model_that_fits_them(pool_size):
    vectors = make_clusters()[: 2 + pool_size]
    run = train(vectors, 2, labels=np.array([0, 1, 0]), overrides={"train.rounds": 2})
    variables = run.trainer.get_variables(run.state)
    assert_array_equal(
        predict_and_score(run.predictor, variables, Inputs(vectors)).labels[:2], [0, 1]
    )
