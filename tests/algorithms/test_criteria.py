import jax.numpy as jnp
import numpy as np
import pytest

from ssl_cotrain.algorithms import confidence_scores, gates
from ssl_cotrain.algorithms.criteria import CRITERIA


def make_random_evidence(seed):
    probabilities = np.random.default_rng(seed).dirichlet([0.3] * 4, (2, 6, 9))
    return confidence_scores.Evidence(
        jnp.array(probabilities[:, 1:]), jnp.array(probabilities[:, 0])
    )


@pytest.mark.parametrize("name", CRITERIA)
def test_every_criterion_keeps_the_contract(name):
    criterion, evidence = CRITERIA[name], make_random_evidence(0)
    scored = gates.Scored(*criterion.score(evidence), evidence.plain, jnp.arange(9))
    gate = criterion.gate or gates.Threshold(0.3)
    _, weights = gate.update(gates.init_gate(gate, 4, pool_size=9), scored, 0.5)
    assert scored.labels.shape == scored.scores.shape == weights.shape == (2, 9)
    assert ((weights >= 0) & (weights <= 1)).all()
