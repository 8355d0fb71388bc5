import numpy as np

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.evaluation import label_errors

CLUSTERS = np.arange(400) % 4
VECTORS = np.eye(16)[CLUSTERS] + np.random.default_rng(0).normal(0, 0.1, (400, 16))


def find_errors(given_labels, vectors=VECTORS):
    count = len(given_labels)
    errors = label_errors.find_label_errors(
        vectors,
        LabeledSet(np.arange(count), np.array(given_labels)),
        LabeledSet(np.arange(count, 400), CLUSTERS[count:]),
        np.ones(400 - count),
        seed=0,
    )
    return dict(zip(errors.indices.tolist(), errors.labels.tolist(), strict=True))


def test_a_wrong_label_is_flagged_with_its_true_class():
    assert find_errors([0, 1, 0, 3, 0, 1, 2, 3]) == {2: 2}


def test_every_chunk_of_labels_is_checked(monkeypatch):
    monkeypatch.setattr(label_errors, "_LABELS_PER_CHUNK", 3)
    assert find_errors([1, 1, 2, 3, 0, 1, 2, 0]) == {0: 0, 7: 3}


def test_the_only_example_of_a_class_is_not_flagged():
    assert find_errors([0, 1, 2, 4]) == {}


def test_uninformative_descriptors_flag_few_correct_labels():
    noise = np.random.default_rng(1).normal(size=(400, 200))
    assert len(find_errors(CLUSTERS[:100], noise)) <= 4


def test_leave_one_out_scores_equal_a_refit_without_the_example():
    descriptors, targets = VECTORS[:30], np.eye(4)[CLUSTERS[:30]]
    weights = np.linspace(0.2, 1, 30)
    inputs = np.pad(descriptors, [(0, 0), (0, 1)], constant_values=1)
    weighted = inputs[1:].T * weights[1:]
    kernel = np.linalg.solve(weighted @ inputs[1:] + np.eye(17), weighted @ targets[1:])
    scores = label_errors.compute_leave_one_out_scores(descriptors, targets, weights)
    np.testing.assert_allclose(scores[0], inputs[0] @ kernel, atol=1e-6)
