import numpy as np
import pytest

import ssl_cotrain
from ssl_cotrain.algorithms.labeled_set import NO_LABELS
from ssl_cotrain.builders import cotraining_builder
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs
from ssl_cotrain.training.state import TrainingData

GRADIENT_ONLY_CASES = [
    ({}, False),
    ({"select.criterion": "freematch"}, True),
    ({"pretext.tasks": ("rotation",)}, True),
    ({"loss.extra": (lambda context: 0.0,)}, True),
]


def resolve_default(overrides, on_vectors=True):
    config = ssl_cotrain.get_config("default", overrides=overrides)
    return cotraining_builder.resolve_cotraining_config(config, on_vectors)


def test_default_cotrains_on_vectors_at_a_constant_threshold():
    config = resolve_default({})
    assert config.train.solver == "cotraining"
    assert config.select.threshold == config.select.final_threshold


def test_threshold_from_the_user_is_kept():
    assert resolve_default({"select.threshold": 0.3}).select.threshold == 0.3


@pytest.mark.parametrize(("overrides", "on_vectors"), GRADIENT_ONLY_CASES)
def test_auto_solver_uses_gradients_where_a_part_needs_them(overrides, on_vectors):
    assert resolve_default(overrides, on_vectors).train.solver == "gradient"


@pytest.mark.parametrize(("overrides", "on_vectors"), GRADIENT_ONLY_CASES)
def test_explicit_cotraining_rejects_a_part_that_needs_gradients(overrides, on_vectors):
    with pytest.raises(UserError, match="cannot be combined"):
        resolve_default(overrides | {"train.solver": "cotraining"}, on_vectors)


def test_two_views_of_one_backbone_split_its_columns():
    views = cotraining_builder.build_cotraining_views(
        resolve_default({"model.views": 2}), 3, ((0, 8),)
    )
    assert [view.view_columns for view in views] == [((0, 4), (4, 8))] * 2


def test_training_with_neither_labels_nor_names_is_rejected():
    data = TrainingData(Inputs(np.eye(8, dtype=np.float32)), NO_LABELS, np.arange(8))
    with pytest.raises(UserError, match="text tower"):
        cotraining_builder.build_cotraining_trainer(resolve_default({}), data, 2, ((0, 8),))
