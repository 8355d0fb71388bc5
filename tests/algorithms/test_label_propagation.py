import numpy as np
import pytest
from sklearn.datasets import make_moons

from ssl_cotrain.algorithms.label_propagation import propagate_labels
from ssl_cotrain.algorithms.labeled_set import LabeledSet


def make_overlapping_classes():
    """Gaussians that differ along one axis, under noise that is far stronger along ten others."""
    labels = np.arange(1200) % 2
    vectors = np.random.default_rng(0).normal(size=(1200, 60)) * ([1] * 50 + [1.5] * 10)
    vectors[:, 0] += 4 * labels
    return vectors, labels


@pytest.mark.parametrize(
    "make_dataset", [lambda: make_moons(600, noise=0.05, random_state=0), make_overlapping_classes]
)
def test_propagation_is_accurate_on_curved_and_overlapping_classes(make_dataset):
    vectors, labels = make_dataset()
    labeled_indices = np.concatenate([np.flatnonzero(labels == label)[:5] for label in (0, 1)])
    pool_indices = np.setdiff1d(range(len(labels)), labeled_indices)
    indices, propagated_labels = propagate_labels(
        np.float32(vectors),
        LabeledSet(labeled_indices, labels[labeled_indices]),
        pool_indices,
        fraction=0.9,
        max_images=12_000,
        seed=0,
    ).labeled
    assert len(indices) > 0.7 * len(labels)
    assert (propagated_labels == labels[indices]).mean() > 0.94


def test_propagation_selects_nothing_at_low_cross_validated_accuracy():
    noise = np.random.default_rng(0).integers(0, 256, (300, 8, 8, 1), np.uint8)
    labeled = LabeledSet(np.arange(40), np.arange(40) % 4)
    propagated = propagate_labels(
        noise, labeled, np.arange(40, 300), fraction=0.9, max_images=12_000, seed=0
    )
    assert not len(propagated.labeled.indices)
