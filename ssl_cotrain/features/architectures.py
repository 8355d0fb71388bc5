"""Builds the Flax module that a Hugging Face `config.json` describes."""

import math

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.pretrained import Pretrained
from ssl_cotrain.models.resnet import ResNet
from ssl_cotrain.models.siglip import SiglipTextTower, SiglipVisionTower
from ssl_cotrain.models.transformer import ACTIVATIONS, TransformerSpec
from ssl_cotrain.models.vit import VisionTransformer

RESNETS = {
    "resnet18": ResNet((2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet((3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNet((3, 4, 6, 3)),
    "resnet101": ResNet((3, 4, 23, 3)),
    "resnet152": ResNet((3, 8, 36, 3)),
}
_DINOV2_TYPES = ("dinov2", "dinov2_with_registers")
_SIGLIP_TYPES = ("siglip", "siglip_vision_model")
_IMAGENET_NORMALIZATION = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_SYMMETRIC_NORMALIZATION = {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)}
_NO_NORMALIZATION = {"image_mean": (0.0, 0.0, 0.0), "image_std": (1.0, 1.0, 1.0)}
# SigLIP's configs leave out the values that equal these defaults of `transformers`.
_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 16,
    "max_position_embeddings": 64,
}
_SWIGLU_WIDTH_MULTIPLE = 8


def get_model_type(config: Json) -> str:
    """Returns the architecture's name. Raises a `UserError` if it is not supported."""
    model_type = config.get("model_type") or config.get("architecture")
    if model_type not in ("vit", *_DINOV2_TYPES, *_SIGLIP_TYPES, *RESNETS):
        raise UserError(
            f"model.backbone has the unsupported model type {model_type!r}. ViT, DINOv2, SigLIP, "
            "fixed-resolution SigLIP 2 and timm's ResNets can be loaded."
        )
    return model_type


def _get_mlp_width(config: Json) -> int:
    if config.get("model_type") not in _DINOV2_TYPES:
        return config["intermediate_size"]
    width = int(config["hidden_size"] * config["mlp_ratio"])
    if not config.get("use_swiglu_ffn"):
        return width
    return math.ceil(int(width * 2 / 3) / _SWIGLU_WIDTH_MULTIPLE) * _SWIGLU_WIDTH_MULTIPLE


def _build_spec(config: Json) -> TransformerSpec:
    activation = config.get("hidden_act", "gelu")
    if activation not in ACTIVATIONS:
        raise UserError(
            f"model.backbone has hidden_act={activation!r}, expected one of {', '.join(ACTIVATIONS)}."
        )
    return TransformerSpec(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        mlp_width=_get_mlp_width(config),
        epsilon=config["layer_norm_eps"],
        activation=activation,
        use_swiglu=config.get("use_swiglu_ffn", False),
        use_layer_scale=config.get("model_type") in _DINOV2_TYPES,
        use_qkv_bias=config.get("qkv_bias", True),
    )


def _get_normalization(
    model_type: str, preprocessor: Json
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    defaults = _IMAGENET_NORMALIZATION if model_type in _DINOV2_TYPES else _SYMMETRIC_NORMALIZATION
    values = (
        defaults | preprocessor if preprocessor.get("do_normalize", True) else _NO_NORMALIZATION
    )
    return tuple(values["image_mean"]), tuple(values["image_std"])


def build_image_network(config: Json, preprocessor: Json, image_size: int) -> Pretrained:
    """Builds the network that encodes images.

    Args:
        config: The content of `config.json`.
        preprocessor: The content of `preprocessor_config.json`.
        image_size: The longer side to resize images to. SigLIP keeps the size of its training.

    Returns:
        The network behind its preprocessing.
    """
    model_type = get_model_type(config)
    if model_type in RESNETS:
        mean, std = (tuple(config["pretrained_cfg"][key]) for key in ("mean", "std"))
        return Pretrained(RESNETS[model_type], mean, std, image_size)
    mean, std = _get_normalization(model_type, preprocessor)
    if model_type in _SIGLIP_TYPES:
        vision = _SIGLIP_DEFAULTS | config.get("vision_config", config)
        tower = SiglipVisionTower(_build_spec(vision), vision["patch_size"])
        return Pretrained(tower, mean, std, vision["image_size"], keep_aspect_ratio=False)
    has_registers = model_type == "dinov2_with_registers"
    network = VisionTransformer(
        _build_spec(config),
        patch_size=config["patch_size"],
        grid_size=config["image_size"] // config["patch_size"],
        num_registers=config["num_register_tokens"] if has_registers else 0,
        antialias=has_registers,
    )
    return Pretrained(network, mean, std, image_size, side_multiple=network.patch_size)


def build_text_tower(config: Json) -> SiglipTextTower | None:
    """Returns the text tower of the model that `config.json` describes, if it has one."""
    if get_model_type(config) != "siglip":
        return None
    text = _SIGLIP_DEFAULTS | config.get("text_config", {})
    output_width = text.get("projection_size") or text["hidden_size"]
    return SiglipTextTower(_build_spec(text), text["max_position_embeddings"], output_width)
