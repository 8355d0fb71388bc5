"""Builds the views from a resolved config."""

import itertools
import os

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.data.image_io import Shape
from ssl_cotrain.errors import UserError, make_unknown_name_error
from ssl_cotrain.models.classifier import Classifier, View
from ssl_cotrain.models.cnn import BankCNN, Perceptron, SmallCNN
from ssl_cotrain.models.resnet import ResNet, WideResNet
from ssl_cotrain.training.inference import Predictor

VECTOR_BACKBONE = "perceptron"
BACKBONE_NAMES = ("auto", "cnn", "bank_cnn", "wide_resnet", "resnet50", VECTOR_BACKBONE)
_MIN_SIDE_FOR_STRIDED_STEM = 64


def is_pretrained(backbone: ConfigValue) -> bool:
    """Returns whether `model.backbone` names weights to load. Raises a `UserError` if it is invalid."""
    modules = backbone if type(backbone) is tuple else (backbone,)
    if not (isinstance(backbone, str) or all(isinstance(item, nn.Module) for item in modules)):
        raise UserError(
            f"model.backbone must be a name, a Flax module instance, or a tuple of either modules or pretrained names, got {backbone!r}."
        )
    if not isinstance(backbone, str) or backbone in BACKBONE_NAMES:
        return False
    if "/" not in backbone and not os.path.isdir(backbone):
        raise make_unknown_name_error("model.backbone", backbone, BACKBONE_NAMES)
    return True


def resolve_backbone_per_view(config: ConfigDict) -> ConfigDict:
    """Returns the config with as many views as a tuple in `model.backbone` has items."""
    backbones = config.model.backbone
    if type(backbones) is not tuple:
        return config
    if not backbones or config.model.views not in (1, len(backbones)):
        raise UserError(
            f"model.backbone has {len(backbones)} items, but model.views={config.model.views}."
        )
    values: dict[str, ConfigValue] = {"model.views": len(backbones)}
    if all(isinstance(item, str) and is_pretrained(item) for item in backbones):
        values["model.backbone"] = "+".join(backbones)  # Several views take one each.
    return override_config(config, values)


def is_frozen(config: ConfigDict) -> bool:
    """Returns whether the views read a pretrained backbone's features in place of pixels."""
    return is_pretrained(config.model.backbone) and not config.model.finetune


def _build_backbone(backbone: str | nn.Module, model: ConfigDict, shape: Shape) -> nn.Module:
    match backbone:
        case "cnn":
            if not model.widths or len(model.depths) != len(model.widths):
                raise UserError(
                    "model.widths and model.depths need one entry for each stage, got "
                    f"{model.widths} and {model.depths}."
                )
            return SmallCNN(
                model.widths,
                model.depths,
                model.fold,
                model.hidden,
                bool(model.standardize),
                bool(model.whiten),
                model.max_cells,
            )
        case "bank_cnn":
            return BankCNN(model.widths, model.hidden)
        case "wide_resnet":
            return WideResNet(model.widths)
        case "resnet50":
            return ResNet(small_images=min(shape[:2]) < _MIN_SIDE_FOR_STRIDED_STEM)
        case str():  # Ready-made vectors, or a frozen backbone's features.
            return Perceptron(model.hidden)
    return backbone


def _choose_dtype(precision: str, backbone: nn.Module) -> str:
    if precision != "auto":
        return precision
    gains_speed = jax.default_backend() != "cpu" and not isinstance(backbone, Perceptron)
    return "bfloat16" if gains_speed else "float32"


def build_predictor(
    config: ConfigDict,
    num_classes: int,
    shape: Shape,
    column_ranges: tuple[tuple[int, int], ...],
    pretrained: nn.Module | None,
) -> Predictor:
    """Builds the views.

    Args:
        config: A resolved config.
        num_classes: The number of logits.
        shape: Of one stored image or vector.
        column_ranges: The feature columns of each frozen layer or backbone, which several views
            take in turn.
        pretrained: The backbone to fine-tune, if any.

    Returns:
        The views, and how their outputs are combined.
    """
    model, num_tasks = config.model, len(config.pretext.tasks)
    backbones = model.backbone
    if type(backbones) is not tuple:
        backbones = (pretrained or _build_backbone(backbones, model, shape),)
    splits_columns = bool(column_ranges) and model.views > 1
    views = tuple(
        Classifier(
            backbone,
            num_classes,
            model.dropout,
            side=index % num_tasks if num_tasks else None,
            columns=column_ranges[index % len(column_ranges)] if splits_columns else None,
            has_pretext_network=bool(config.pretext.joint_tasks),
            dtype=_choose_dtype(model.precision, backbone),
        )
        for index, backbone in zip(range(model.views), itertools.cycle(backbones))
    )
    return combine_views(config, views)


def combine_views(config: ConfigDict, views: tuple[View, ...]) -> Predictor:
    """Returns the predictor that the `predict` section makes of `views`."""
    if (config.predict.view or 0) >= len(views):
        raise UserError(
            f"predict.view must be below model.views={len(views)}, got {config.predict.view}."
        )
    return Predictor(
        views, config.predict.view, config.predict.passes, flip=bool(config.predict.flip)
    )
