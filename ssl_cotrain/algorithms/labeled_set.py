"""A set of examples with one class index each."""

from typing import NamedTuple

import numpy as np


class LabeledSet(NamedTuple):
    """Rows of the training inputs, and a class index for each."""

    indices: np.ndarray
    labels: np.ndarray

    def take(self, which: np.ndarray) -> "LabeledSet":
        return LabeledSet(self.indices[which], self.labels[which])


NO_LABELS = LabeledSet(np.zeros(0, np.int64), np.zeros(0, np.int32))
