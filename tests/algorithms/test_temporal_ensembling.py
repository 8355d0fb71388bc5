import numpy as np
from numpy.testing import assert_allclose

from ssl_cotrain.algorithms.losses import TermSetup
from ssl_cotrain.algorithms.temporal_ensembling import TemporalEnsembling

SETUP = TermSetup(num_views=1, num_classes=2, pool_size=1, num_examples=2, input_shape=(2,))


def test_target_is_the_bias_corrected_ema_of_earlier_predictions(make_linear_context):
    term, losses = TemporalEnsembling(momentum=0.6), []
    state = term.init_state(SETUP)
    for p in (0.9, 0.5, 0.2):
        logits = np.log([[p, 1 - p]])
        loss, state = term(make_linear_context([np.eye(2)], [[0, 0]], 0, logits, state=state))
        losses.append(loss)
    target = (0.6 * 0.4 * 0.9 + 0.4 * 0.5) / (1 - 0.6**2)
    # The mean includes the labelled example, whose prediction never changes.
    assert_allclose(losses, np.square([0, 0.5 - 0.9, 0.2 - target]) / 2, atol=1e-6)


def test_repeated_example_is_updated_once_with_its_mean_prediction(make_linear_context):
    term = TemporalEnsembling(momentum=0.0)
    context = make_linear_context([np.eye(2)], [[0, 0]], 0, np.log([[0.9, 0.1], [0.5, 0.5]]))
    labeled = context.labelled._replace(indices=np.array([1]))
    pool = context.pool._replace(indices=np.array([0, 0]))
    _, state = term(context._replace(labelled=labeled, pool=pool, state=term.init_state(SETUP)))
    assert_allclose(state["ensemble"][0, 0], [0.7, 0.3], atol=1e-6)
    assert_allclose(state["update_count"], [1, 1])
