import numpy as np
import pytest

from ssl_cotrain.algorithms.class_balance import needs_equal_counts
from ssl_cotrain.algorithms.label_propagation import PropagatedLabels
from ssl_cotrain.algorithms.labeled_set import LabeledSet


@pytest.mark.parametrize(
    ("counts", "accuracy", "expected"),
    [
        ([100, 100, 100], 0.8, True),
        ([60, 100, 140], 0.8, True),
        ([100, 100, 100], 0.95, False),
        ([100, 100, 100], None, False),
        ([10, 45, 200], 0.8, False),
        ([100, 100, 0], 0.8, False),
        ([0, 0, 0], 0.5, False),
    ],
)
def test_counts_are_equalized_only_for_overlapping_classes_of_similar_size(
    counts, accuracy, expected
):
    labels = np.repeat(np.arange(3), counts)
    propagated = PropagatedLabels(LabeledSet(np.arange(len(labels)), labels), accuracy)
    assert needs_equal_counts(propagated, num_classes=3) is expected
