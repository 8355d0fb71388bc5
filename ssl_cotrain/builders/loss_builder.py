"""From a resolved config to the loss terms and the schedules of their weights."""

from collections.abc import Callable
from typing import NamedTuple

from ml_collections import ConfigDict

from ssl_cotrain.algorithms import losses, mixmatch, pretext_tasks
from ssl_cotrain.algorithms.co_teaching import CoTeaching
from ssl_cotrain.algorithms.improved_gan import FeatureMatchingGan
from ssl_cotrain.algorithms.ladder import GammaModel
from ssl_cotrain.algorithms.schedules import GaussianRamp, Ramp, Schedule, constant_schedule
from ssl_cotrain.algorithms.temporal_ensembling import TemporalEnsembling
from ssl_cotrain.algorithms.vat import VirtualAdversarial
from ssl_cotrain.builders.user_part import UserPart, get_part
from ssl_cotrain.errors import UserError

_DEFAULT_FORGET_RATE = 0.2


def _build_joint_pretext_loss(config: ConfigDict) -> losses.LossTerm:
    tasks = (get_part(task, pretext_tasks.TASKS) for task in config.pretext.joint_tasks)
    return pretext_tasks.JointPretextLoss(tuple(tasks))


# The terms that read the pool batch. Each name is the key of the term's weight in `config.loss`.
POOL_LOSS_TERMS: dict[str, Callable[[ConfigDict], losses.LossTerm]] = {
    "pseudo_label": lambda config: losses.pseudo_label_loss,
    "soft_label": lambda config: losses.soft_label_loss,
    "consistency": lambda config: losses.consistency_loss,
    "fairness": lambda config: losses.fairness_loss,
    "negative": lambda config: losses.negative_learning_loss,
    "agreement": lambda config: losses.view_agreement_loss,
    "adversarial": lambda config: losses.adversarial_difference_loss,
    "temporal_ensembling": lambda config: TemporalEnsembling(),
    "ladder": lambda config: GammaModel(config.model.noise),
    "gan": lambda config: FeatureMatchingGan(),
    "vat": lambda config: VirtualAdversarial(config.loss.vat_radius),
    "mixmatch": lambda config: mixmatch.mixmatch_unlabeled_loss,
    "pretext": _build_joint_pretext_loss,
}


class WeightedTerm(NamedTuple):
    """A loss term, and its weight as a function of progress."""

    term: losses.LossTerm
    weight: Schedule


def get_extra_terms(loss: ConfigDict) -> dict[str, losses.LossTerm]:
    """Returns the terms of `loss.extra` by name. Those in a tuple are `extra_1`, `extra_2`, ..."""
    if isinstance(loss.extra, tuple | list):
        return {f"extra_{number}": term for number, term in enumerate(loss.extra, 1)}
    return dict(loss.extra.items())


def _build_ramp(loss: ConfigDict, weight: float) -> Schedule:
    """Returns the schedule on which a pool term's weight rises to `weight`."""
    shape, length = loss.ramp_shape, loss.ramp
    if shape == "linear":
        return Ramp(0, weight, length)
    if shape == "gaussian":
        return GaussianRamp(weight, length)
    return lambda progress: weight * shape(min(progress / length, 1.0))


def _build_labeled_terms(
    config: ConfigDict, num_views: int, has_pool: bool
) -> dict[str, WeightedTerm]:
    loss, terms = config.loss, {}
    if loss.cross_entropy:
        is_mixed = loss.mixmatch and has_pool
        term = mixmatch.mixmatch_labeled_loss if is_mixed else losses.cross_entropy_loss
        terms["cross_entropy"] = WeightedTerm(term, constant_schedule(loss.cross_entropy))
    if loss.entropy or loss.final_entropy:
        view_scales = ((loss.entropy_by_view or (1.0,)) * num_views)[:num_views]
        end = loss.entropy if loss.final_entropy is None else loss.final_entropy
        weight = Ramp(loss.entropy, end, power=loss.entropy_power)
        terms["negative_entropy"] = WeightedTerm(losses.NegativeEntropy(view_scales), weight)
    if loss.beta:
        terms["view_difference"] = WeightedTerm(
            losses.view_difference_loss, constant_schedule(loss.beta)
        )
    if loss.co_teaching:
        forget_rate = loss.forget_rate
        if forget_rate is None:
            forget_rate = config.data.label_noise or _DEFAULT_FORGET_RATE
        terms["co_teaching"] = WeightedTerm(
            CoTeaching(forget_rate), constant_schedule(loss.co_teaching)
        )
    return terms


def build_loss_terms(config: ConfigDict, num_views: int, has_pool: bool) -> dict[str, WeightedTerm]:
    """Builds the terms whose weight is not 0.

    Args:
        config: A resolved config.
        num_views: The number of views.
        has_pool: Whether the data has unlabeled examples. Without any, the pool terms are omitted.

    Returns:
        The terms by name. Their order is part of the checkpoint format.
    """
    loss = config.loss
    terms = _build_labeled_terms(config, num_views, has_pool)
    for name, build_term in POOL_LOSS_TERMS.items():
        if loss[name] and has_pool:
            terms[name] = WeightedTerm(build_term(config), _build_ramp(loss, loss[name]))
    for name, term in get_extra_terms(loss).items():
        if name in terms:
            raise UserError(f"loss.extra has the name {name!r}, which a term of this config uses.")
        terms[name] = WeightedTerm(UserPart(term), constant_schedule(1))
    if not terms:
        raise UserError("loss.cross_entropy=0 leaves no loss term to train on with this data.")
    return terms
