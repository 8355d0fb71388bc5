"""Detects varied keys that have no effect, whose rows would look like a null result."""

import fnmatch
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ml_collections import ConfigDict

from ssl_cotrain.algorithms import gates
from ssl_cotrain.builders.method_builder import build_criterion
from ssl_cotrain.builders.model_builder import is_pretrained
from ssl_cotrain.errors import UserError


class Requirement(NamedTuple):
    """What a resolved config needs for the keys that match `key_patterns` to have an effect."""

    key_patterns: tuple[str, ...]
    description: str
    is_met: Callable[[ConfigDict], object]


def uses_config_threshold(config: ConfigDict) -> bool:
    """Returns whether the config's thresholds, not another gate, decide what is accepted."""
    gate = build_criterion(config.select).gate
    return not config.select.top_share and isinstance(gate, gates.Curriculum | None)


def _has_backbone(config: ConfigDict, *names: str) -> bool:
    backbone = config.model.backbone
    return any(item in names for item in (backbone if type(backbone) is tuple else [backbone]))


# fmt: off
_REQUIREMENTS = (
    Requirement(("select.threshold", "select.final_threshold", "select.class_thresholds"),
                "select.top_share=0 and a criterion without a gate of its own", uses_config_threshold),
    Requirement(("select.threshold",), "an empty select.class_thresholds",
                lambda config: not config.select.class_thresholds),
    Requirement(("select.passes",), "a criterion that makes MC-dropout passes",
                lambda config: build_criterion(config.select).passes),
    Requirement(("select.scale_momentum",), "the criterion freematch or softmatch",
                lambda config: isinstance(build_criterion(config.select).gate, gates.BATCH_GATES)),
    Requirement(("select.sharing",), "model.views above 1",
                lambda config: config.model.views > 1 or config.train.solver == "cotraining"
                or not isinstance(config.select.sharing, str)),
    Requirement(("loss.*", "augment.*", "guesses.*", "select.averaged_teacher", "select.*alignment*",
                 "train.schedule", "train.steps", "train.epochs", "train.fewest_steps", "train.batch",
                 "train.pool_batch", "train.balanced", "train.optimizer", "train.learning_rate",
                 "train.decay", "train.weight_decay", "train.average", "model.hidden"),
                "train.solver='gradient'", lambda config: config.train.solver != "cotraining"),
    Requirement(("cotraining.*",), "train.solver='cotraining'",
                lambda config: config.train.solver == "cotraining"),
    Requirement(("augment.teacher", "augment.student", "select.averaged_teacher"),
                "train.pool_batch above 0", lambda config: config.train.pool_batch),
    Requirement(("select.alignment_uncertainty",), "select.alignment or select.balanced_alignment above 0",
                lambda config: config.select.alignment or config.select.balanced_alignment),
    Requirement(("loss.entropy_power",), "a loss.final_entropy that differs from loss.entropy",
                lambda config: config.loss.final_entropy not in (None, config.loss.entropy)),
    Requirement(("loss.entropy_by_view",), "a nonzero loss.entropy or loss.final_entropy",
                lambda config: config.loss.entropy or config.loss.final_entropy),
    Requirement(("loss.ramp_shape",), "loss.ramp above 0", lambda config: config.loss.ramp),
    Requirement(("loss.vat_radius",), "loss.vat above 0", lambda config: config.loss.vat),
    Requirement(("loss.forget_rate",), "loss.co_teaching above 0", lambda config: config.loss.co_teaching),
    Requirement(("train.learning_rate", "train.weight_decay"), "a name, not an optax object, as train.optimizer",
                lambda config: isinstance(config.train.optimizer, str)),
    Requirement(("train.steps",), "train.schedule='steps'", lambda config: config.train.schedule == "steps"),
    Requirement(("train.epochs",), "train.schedule 'growing' or 'alternating'",
                lambda config: config.train.schedule != "steps"),
    Requirement(("train.fewest_steps",), "train.schedule='growing'",
                lambda config: config.train.schedule == "growing"),
    Requirement(("guesses.until",), "guesses.share above 0", lambda config: config.guesses.share),
    Requirement(("pretext.epochs", "pretext.features"), "pretext.tasks", lambda config: config.pretext.tasks),
    Requirement(("model.widths",), "the backbone cnn, bank_cnn or wide_resnet",
                lambda config: _has_backbone(config, "cnn", "bank_cnn", "wide_resnet")),
    Requirement(("model.depths", "model.fold", "model.max_cells"), "the backbone cnn", lambda config: _has_backbone(config, "cnn")),
    Requirement(("model.use_class_names",), "a pretrained backbone",
                lambda config: is_pretrained(config.model.backbone)),
)
# fmt: on


def matches_any(key: str, patterns: Iterable[str]) -> bool:
    """Returns whether a dotted key matches one of the shell-style `patterns`."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


def check_key_has_effect(key: str, configs: Iterable[ConfigDict]) -> None:
    """Raises a `UserError` if `key` can have an effect in none of the resolved `configs`."""
    requirements = [rule for rule in _REQUIREMENTS if matches_any(key, rule.key_patterns)]
    unmet = None
    for config in configs if requirements else ():  # Resolving a config loads its data.
        if not (unmet := next((rule for rule in requirements if not rule.is_met(config)), None)):
            return
    if unmet:
        raise UserError(f"Varying {key} would have no effect: it requires {unmet.description}.")
