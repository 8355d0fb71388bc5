import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ssl_cotrain.algorithms.anchor_graph import NUM_CANDIDATES, search_anchors
from ssl_cotrain.algorithms.descriptors import l2_normalize

ANCHORS = l2_normalize(np.random.default_rng(0).standard_normal((2000, 8), np.float32))


def test_only_excludable_anchors_are_left_out_of_their_own_neighbors():
    order = np.argsort(-ANCHORS[:4] @ ANCHORS.T, axis=1)
    matches = jax.jit(search_anchors)(ANCHORS[:4], ANCHORS, 2)
    assert_array_equal(matches.indices[:2], order[:2, 1 : NUM_CANDIDATES + 1])
    assert_array_equal(matches.indices[2:], order[2:, :NUM_CANDIDATES])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Inspects the CPU compiler's output.")
def test_search_compiles_to_no_full_sort():
    assert (
        " sort(" not in jax.jit(search_anchors).lower(ANCHORS[:4], ANCHORS, 2).compile().as_text()
    )
