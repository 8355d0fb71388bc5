import numpy as np
import pytest

from ssl_cotrain.evaluation.unlabeled_regions import find_unlabeled_regions


def make_examples(pool_sizes, num_classes, labels_per_class, seed):
    """Returns vectors with the labeled ones first, the labels, and each vector's cluster."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(num_classes), labels_per_class)
    clusters = np.concatenate([labels, np.repeat(range(len(pool_sizes)), pool_sizes)]).astype(int)
    centers = 1.5 * rng.normal(size=(len(pool_sizes), 16))
    return np.float32(centers[clusters] + rng.normal(size=(len(clusters), 16))), labels, clusters


@pytest.mark.parametrize("seed", range(3))
def test_classes_without_labels_are_found_with_four_labels_a_class(seed):
    vectors, labels, clusters = make_examples([60] * 10, 5, 4, seed)
    is_unlabeled = find_unlabeled_regions(vectors, labels)
    assert is_unlabeled[clusters >= 5].mean() > 0.9
    assert is_unlabeled[clusters < 5].mean() < 0.2


@pytest.mark.parametrize("labels_per_class", [1, 2, 10, 40])
@pytest.mark.parametrize("pool_sizes", [[80] * 5, [320, 80, 40, 20, 10], [2] * 5, [0] * 5])
def test_pool_of_known_classes_has_no_unlabeled_region(pool_sizes, labels_per_class):
    for seed in range(5):
        vectors, labels, _ = make_examples(pool_sizes, 5, labels_per_class, seed)
        assert not find_unlabeled_regions(vectors, labels).any()
