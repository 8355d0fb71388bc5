import numpy as np
import pytest

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.evaluation.calibration import estimate_accuracy, split_calibration_set


@pytest.mark.parametrize(("counts", "expected"), [([4, 5, 70], [0, 1, 14]), ([4, 5, 60], [])])
def test_calibration_set_takes_one_label_in_five_unless_labels_are_few(counts, expected):
    labels = np.repeat([0, 1, 2], counts)
    held_out = split_calibration_set(LabeledSet(np.arange(len(labels)), labels), seed=0)
    assert np.bincount(held_out.labels).tolist() == expected


@pytest.mark.parametrize(("ood_count", "expected"), [(0, 0.8), (2, 0.8), (53, 0.4)])
def test_estimated_accuracy_counts_ood_examples_beyond_chance_as_wrong(ood_count, expected):
    ood_scores = np.where(np.arange(100) < ood_count, 0.9, 0.1)
    assert estimate_accuracy(np.full(100, 0.8), ood_scores) == pytest.approx(expected)


def test_empty_pool_has_no_estimated_accuracy():
    assert estimate_accuracy(np.zeros(0), np.zeros(0)) is None
