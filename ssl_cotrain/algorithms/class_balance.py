"""Decides from propagated labels whether training should keep the classes equally large."""

import numpy as np

from ssl_cotrain.algorithms.label_propagation import PropagatedLabels

# Errors in propagation alone give a balanced pool up to about 0.4; a 20 to 1 skew gives 0.6 or more.
_MAX_LOG_COUNT_DEVIATION = 0.45
# Classes that are separated better do not collapse, so equal counts could only add errors.
_MAX_ACCURACY = 0.85


def needs_equal_counts(propagated: PropagatedLabels, num_classes: int) -> bool:
    """Tests whether the pool's classes overlap, and are about equally large.

    Args:
        propagated: The labels of a random sample of the pool, and their estimated accuracy.
        num_classes: The number of classes.

    Returns:
        False if there are no propagated labels, or no estimate of their accuracy.
    """
    labels, accuracy = propagated.labeled.labels, propagated.accuracy
    if not len(labels) or accuracy is None or accuracy > _MAX_ACCURACY:
        return False
    counts = np.bincount(labels, minlength=num_classes)
    return bool(np.log1p(counts).std() < _MAX_LOG_COUNT_DEVIATION)
