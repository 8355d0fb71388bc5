import dataclasses
import functools

import pytest

import ssl_cotrain
from ssl_cotrain.configuration.loader import override_config, parse_value
from ssl_cotrain.pipeline.fingerprint import compute_fingerprint
from ssl_cotrain.pipeline.run_plan import resolve_config


def get_weight(context, weight=1.0):
    return weight


@dataclasses.dataclass(frozen=True)
class WeightTerm:
    weight: float = 1.0

    def __call__(self, context):
        return self.weight


def make_config():
    config = ssl_cotrain.get_config("supervised")
    config.user.weight = 2.0
    section = config.user
    config.loss.extra = {
        "parameter": get_weight,
        "partial": functools.partial(get_weight, weight=5.0),
        "field": WeightTerm(),
        "config": lambda context: config.user.weight,
        "section": lambda context: section.weight,
    }
    return config


@pytest.mark.parametrize("name", make_config().loss.extra)
def test_override_reaches_a_part(name):
    config = override_config(make_config(), {"user.weight": parse_value("user.weight", "3")})
    assert resolve_config(config, combine=False).loss.extra[name](None) == 3
    assert resolve_config(make_config(), combine=False).loss.extra[name](None) == 2


def test_binding_twice_gives_the_same_fingerprint():
    config = resolve_config(make_config(), combine=False)
    assert compute_fingerprint(resolve_config(config, combine=False)) == compute_fingerprint(config)
