import pytest

import ssl_cotrain
from ssl_cotrain.builders.model_builder import build_predictor
from ssl_cotrain.models.cnn import Perceptron
from ssl_cotrain.pipeline.run_plan import resolve_config


def resolve_backbones(backbones, views=1):
    overrides = {"model.backbone": backbones, "model.views": views}
    return resolve_config(ssl_cotrain.get_config("supervised", overrides))


def test_tuple_of_modules_gives_each_view_its_own():
    backbones = (Perceptron(4), Perceptron(8))
    predictor = build_predictor(resolve_backbones(backbones), 3, (5,), (), None)
    assert tuple(view.backbone for view in predictor.views) == backbones


def test_tuple_of_pretrained_names_gives_each_view_one():
    model = resolve_backbones(("first/model", "second/model")).model
    assert (model.backbone, model.views) == ("first/model+second/model", 2)


@pytest.mark.parametrize(
    ("backbones", "views"), [((), 1), ((Perceptron(4),) * 2, 3), (("cnn", Perceptron(4)), 2)]
)
def test_invalid_tuple_is_rejected(backbones, views):
    with pytest.raises(ssl_cotrain.UserError, match=r"model\.backbone"):
        resolve_backbones(backbones, views)
