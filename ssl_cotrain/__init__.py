"""A few labelled images and many unlabelled ones go in; a classifier and pseudo-labels come out."""

import importlib
from typing import TYPE_CHECKING

from ssl_cotrain import xla_flags

if TYPE_CHECKING:
    from ssl_cotrain.algorithms.criteria import Criterion
    from ssl_cotrain.comparison.runner import compare
    from ssl_cotrain.configuration.loader import get_config
    from ssl_cotrain.errors import UserError
    from ssl_cotrain.estimator import CoTrainClassifier
    from ssl_cotrain.pipeline.audit import audit
    from ssl_cotrain.pipeline.export import export
    from ssl_cotrain.pipeline.stored_model import load
    from ssl_cotrain.pipeline.train import train

# XLA reads its flags once, when the process first uses a device. A script may do that before it
# trains, and must still get the same bits as the command line.
xla_flags.set_xla_flags()

# Imported on first use, so that `--help` and a mistyped key do not wait for JAX.
_DEFINING_MODULES = {
    "CoTrainClassifier": "estimator",
    "Criterion": "algorithms.criteria",
    "UserError": "errors",
    "audit": "pipeline.audit",
    "compare": "comparison.runner",
    "export": "pipeline.export",
    "get_config": "configuration.loader",
    "load": "pipeline.stored_model",
    "train": "pipeline.train",
}
__all__ = [
    "CoTrainClassifier",
    "Criterion",
    "UserError",
    "audit",
    "compare",
    "export",
    "get_config",
    "load",
    "train",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
