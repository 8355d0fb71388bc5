import numpy as np
import pytest

from ssl_cotrain.algorithms.labeled_set import LabeledSet
from ssl_cotrain.algorithms.losses import cross_entropy_loss
from ssl_cotrain.algorithms.optimizers import Optimizer
from ssl_cotrain.algorithms.schedules import constant_schedule
from ssl_cotrain.builders.method_builder import build_selection
from ssl_cotrain.configuration.loader import unflatten_config
from ssl_cotrain.models.classifier import Classifier, Inputs
from ssl_cotrain.models.cnn import Perceptron
from ssl_cotrain.training.method import Method, Phase, StepSpec
from ssl_cotrain.training.state import TrainingData


@pytest.fixture
def vector_data():
    """Ten vectors whose first entry is their row. Rows 1, 4, 7 and 8 have labels."""
    vectors = np.stack([np.arange(10), np.arange(10) % 3], axis=1).astype(np.float32)
    labeled = LabeledSet(np.array([1, 4, 7, 8]), np.array([0, 0, 0, 1]))
    return TrainingData(Inputs(vectors), labeled, pool_indices=np.array([0, 2, 3, 5, 6, 9]))


@pytest.fixture
def make_linear_method():
    """Returns a builder of methods that train a linear classifier by SGD, with a pool batch of 3."""

    def make_method(terms=(cross_entropy_loss,), rounds=None, **step_fields):
        selection = build_selection(unflatten_config({}).select, num_classes=2)
        step_fields = {"unlabeled_batch_size": 3, "selection": selection, **step_fields}
        step = StepSpec((Classifier(Perceptron(), 2),), terms, Optimizer("sgd"), 4, **step_fields)
        return Method(
            step=step,
            rounds=rounds or ((Phase(("labels",), min_steps=4),),),
            learning_rate=constant_schedule(0.1),
            term_weights={f"term_{index}": constant_schedule(1) for index in range(len(terms))},
            selection=selection,
        )

    return make_method
