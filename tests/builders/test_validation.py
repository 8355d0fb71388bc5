import re

import optax
import pytest

import ssl_cotrain
from ssl_cotrain.builders.validation import validate_config


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.pool_batch": 0}, "loss.pseudo_label=1.0 requires train.pool_batch > 0"),
        ({"loss.co_teaching": 1.0}, "requires model.views >= 2"),
        ({"loss.ladder": 1.0}, "requires model.noise > 0"),
        ({"loss.pretext": 1.0}, "requires pretext.joint_tasks"),
        ({"pretext.tasks": ("filter",), "pretext.joint_tasks": ("filter",)}, "cannot be combined"),
        ({"select.averaged_teacher": True, "train.average": 0.0}, "requires train.average > 0"),
        ({"train.optimizer": optax.lion}, "optax.GradientTransformation"),
        ({"train.decay": optax.cosine_decay_schedule(1e-3, 100)}, "counts steps"),
        ({"augment.student": object()}, "augment.student must be a name or a function"),
        ({"loss.extra": {"term": 1.0}}, "loss.extra must hold functions"),
        ({"select.criterion": ssl_cotrain.Criterion(max, gate=min)}, "init and update"),
    ],
)
def test_invalid_config_is_rejected_by_name(overrides, message):
    with pytest.raises(ssl_cotrain.UserError, match=re.escape(message)):
        validate_config(ssl_cotrain.get_config("fixmatch", overrides))
