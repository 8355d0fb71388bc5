"""Opens pretrained backbones. Their weights are read only when a network runs."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError
from ssl_cotrain.features import architectures, weight_files
from ssl_cotrain.features.model_files import CONFIG_FILE, find_model_files
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.models.pretrained import Pretrained
from ssl_cotrain.models.siglip import SiglipTextTower
from ssl_cotrain.storage.atomic import read_json

log = logging.getLogger(__name__)

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_PREPROCESSOR_FILE = "preprocessor_config.json"


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A pretrained model on disk.

    Attributes:
        module: Its image network.
        text_tower: Its text network, if it has one.
        weight_paths: Its safetensors files.
        digest: A hash of the weights and the preprocessing, which runs store.
    """

    module: Pretrained
    text_tower: SiglipTextTower | None
    weight_paths: tuple[Path, ...]
    digest: str

    @functools.cached_property
    def variables(self) -> Variables:
        """The variables of `module`, read on first use."""
        size = self.module.image_size
        example = np.zeros((1, size, size, 3), np.float32)
        network = self.module.network
        variables = weight_files.read_variables(
            self.weight_paths,
            lambda: network.init(jax.random.key(0), example, False, method="extract_features"),
        )
        return {collection: {"network": tree} for collection, tree in variables.items()}


def _build_backbone(
    config: Json, preprocessor: Json, weight_paths: tuple[Path, ...], image_size: int
) -> Backbone:
    module = architectures.build_image_network(config, preprocessor, image_size)
    # Stored runs hold this digest, so a part is added only where it differs from its default.
    parts = [module.pixel_mean, module.pixel_std, module.image_size]
    if (activation := config.get("hidden_act", "gelu")) != "gelu":
        parts.append(activation)
    digest = weight_files.compute_file_digest(weight_paths, *parts)
    return Backbone(module, architectures.build_text_tower(config), weight_paths, digest)


def _report_missing_preprocessor(name: str, model_type: str) -> None:
    if model_type == "vit":
        raise UserError(
            f"{name} has no {_PREPROCESSOR_FILE}, and ViT models differ in how they normalise "
            "pixels. Add the file, with the model's image_mean and image_std."
        )
    log.warning("%s has no %s: using %s's normalisation.", name, _PREPROCESSOR_FILE, model_type)


def _load_backbone(name: str, image_size: int, stored_digests: Sequence[str]) -> Backbone:
    files = find_model_files(name)
    config = read_json(files.directory / CONFIG_FILE)
    model_type = architectures.get_model_type(config)  # Fails before the large download.
    needs_preprocessor = model_type not in architectures.RESNETS
    other_file_names = [_PREPROCESSOR_FILE] if needs_preprocessor else []
    if architectures.build_text_tower(config):
        other_file_names += TOKENIZER_FILES
    weight_paths = weight_files.fetch_weight_files(files, other_file_names)
    preprocessor_path = files.directory / _PREPROCESSOR_FILE
    preprocessor = read_json(preprocessor_path) if preprocessor_path.exists() else {}

    backbone = _build_backbone(config, preprocessor, weight_paths, image_size)
    if backbone.digest in stored_digests:
        return backbone
    if stored_digests:
        # Format version 1 ignored these keys, and a missing file. Its heads fit those features.
        for stored_preprocessor in (preprocessor | {"do_normalize": True}, {}):
            stored = _build_backbone(
                config | {"hidden_act": "gelu"}, stored_preprocessor, weight_paths, image_size
            )
            if stored.digest in stored_digests:
                return stored
    if needs_preprocessor and not preprocessor_path.exists():
        _report_missing_preprocessor(name, model_type)
    return backbone


def load_backbone(name: str, image_size: int, stored_digests: Sequence[str] = ()) -> Backbone:
    """Opens a backbone, and downloads the files that are not on disk.

    Args:
        name: A directory, `OWNER/MODEL` on the Hugging Face Hub, or `OWNER/MODEL@REVISION`.
        image_size: The longer side to resize images to. SigLIP keeps the size of its training.
        stored_digests: Those of a stored run, whose preprocessing is then reproduced.

    Returns:
        The backbone.
    """
    try:
        return _load_backbone(name, image_size, stored_digests)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"A JSON file of {name} lacks a valid value: {error!r}.") from error
