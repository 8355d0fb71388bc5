import dataclasses
import functools

import optax
import pytest

from ssl_cotrain import Criterion, UserError
from ssl_cotrain.comparison.grid import expand_grid


def score(evidence, power=1): ...


def make_loss(weight):
    def compute_penalty(context):
        return weight

    return compute_penalty


@dataclasses.dataclass(frozen=True)
class Penalty:
    weight: float
    power: int = 2

    def __call__(self, context): ...


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("select.criterion", ["ups", score], ["ups", "score"]),
        ("select.criterion", {"a": score, "b": Criterion(score)}, ["a", "b"]),
        (
            "select.criterion",
            [Criterion(score, passes=count) for count in (5, 9)],
            ["score(passes=5)", "score(passes=9)"],
        ),
        (
            "select.criterion",
            [functools.partial(score, power=power) for power in (2, 3)],
            ["score(power=2)", "score(power=3)"],
        ),
        ("loss.extra", [{"a": Penalty(1)}, {"b": Penalty(2)}], ["(a)", "(b)"]),
        (
            "loss.extra",
            [[Penalty(1)], [Penalty(2)]],
            ["(Penalty)(weight=1)", "(Penalty)(weight=2)"],
        ),
        (
            "loss.extra",
            [[make_loss(1)], [make_loss(2)]],
            ["(compute_penalty)(weight=1)", "(compute_penalty)(weight=2)"],
        ),
        ("train.optimizer", {"lion": optax.lion(1e-4)}, ["lion"]),
    ],
)
def test_varied_objects_get_distinct_names(key, values, expected):
    runs = expand_grid(["default"], {key: values}, 1)
    assert [run.cell.variants[0].name for run in runs] == expected


@pytest.mark.parametrize("values", [[score, score], "ups", 3])
def test_invalid_list_of_values_is_rejected(values):
    with pytest.raises(UserError, match=r"select\.criterion"):
        expand_grid(["default"], {"select.criterion": values}, 1)
