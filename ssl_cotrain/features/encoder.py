"""The frozen networks in front of the views: pretrained backbones and pretext networks."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.array_types import ClassName, PyTree
from ssl_cotrain.data.image_io import Shape
from ssl_cotrain.errors import UserError
from ssl_cotrain.features.feature_cache import load_or_compute_features
from ssl_cotrain.features.pretext_training import (
    compute_pretext_features,
    get_pretext_feature_width,
    resize_to_squares,
)
from ssl_cotrain.features.pretrained_weights import Backbone, load_backbone
from ssl_cotrain.features.text_embeddings import embed_class_names
from ssl_cotrain.models.classifier import Inputs, Variables, to_float
from ssl_cotrain.models.pretrained import Pretrained
from ssl_cotrain.storage.hashing import compute_digest
from ssl_cotrain.training.inference import (
    apply_in_chunks,
    compute_chunk_size,
    concatenate_chunks,
    map_over_devices,
)

_CHUNKS_PER_SHARD = 64
_DEFAULT_DTYPE = "float32"


def apply_backbone(
    module: Pretrained, variables: Variables, images: Array, dtype: str = _DEFAULT_DTYPE
) -> Array:
    """Computes a frozen backbone's features.

    Args:
        module: The backbone.
        variables: Its variables.
        images: `[batch_size, height, width, 3]`, uint8 or in [0, 1].
        dtype: What the network computes in.

    Returns:
        `[batch_size, num_features]` in float32: the network's outputs, concatenated.
    """
    outputs: PyTree = module.apply(
        variables, to_float(images), False, dtype, method="extract_features"
    )
    return jnp.concatenate(outputs, axis=1, dtype=jnp.float32)


@functools.lru_cache(maxsize=8)
def _compile_extractor(
    module: Pretrained | None, dtype: str
) -> Callable[[Variables, Inputs], Array]:
    """Compiles a backbone, or the pretext network if `module` is None."""

    def extract_features(variables: Variables, inputs: Inputs) -> Array:
        if module is None:
            return compute_pretext_features(variables, inputs)
        return apply_backbone(module, variables, inputs.main, dtype)

    return map_over_devices(extract_features)


def _compute_features(
    network: Backbone | Variables, images: np.ndarray, digests: np.ndarray | None, dtype: str
) -> np.ndarray:
    """Encodes images with a backbone, or with a pretext network given by its variables."""
    if isinstance(network, Backbone):
        module, network_digest = network.module, network.digest
        width = sum(module.network.output_widths)
        chunk_size = compute_chunk_size((*module.get_input_size(*images.shape[1:3]), 3))
    else:
        module, network_digest = None, compute_digest(*jax.tree.leaves(network))
        width = get_pretext_feature_width(network)
        chunk_size = compute_chunk_size(images.shape[1:])

    def encode_rows(rows: np.ndarray) -> np.ndarray:
        variables = network.variables if isinstance(network, Backbone) else network
        extractor = _compile_extractor(module, dtype)
        return concatenate_chunks(
            apply_in_chunks(extractor, variables, Inputs(images), rows, chunk_size)
        )

    if digests is None:
        return encode_rows(np.arange(len(images)))
    cache_key = compute_digest(network_digest, images.shape[1:])
    if dtype != _DEFAULT_DTYPE:
        cache_key = compute_digest(cache_key, dtype)
    shard_size = chunk_size * _CHUNKS_PER_SHARD * jax.device_count()
    return load_or_compute_features(cache_key, digests, width, encode_rows, shard_size)


def _to_column_ranges(widths: Iterable[int]) -> tuple[tuple[int, int], ...]:
    return tuple(itertools.pairwise([0, *itertools.accumulate(widths)]))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Turns stored images into the views' inputs.

    Attributes:
        shape: Of one stored image.
        frozen: Backbones whose features replace the pixels.
        finetuned: A pretrained backbone that the views start from and train.
        pretext: Networks whose features go beside the pixels or those features.
        dtype: What the frozen backbones compute in.
    """

    shape: Shape
    frozen: tuple[Backbone, ...] = ()
    finetuned: Backbone | None = None
    pretext: tuple[Variables, ...] = ()
    dtype: str = _DEFAULT_DTYPE

    @property
    def digests(self) -> list[str]:
        """A hash of each pretrained backbone's weights and preprocessing."""
        return [backbone.digest for backbone in (*self.frozen, self.finetuned) if backbone]

    @property
    def view_columns(self) -> tuple[tuple[int, int], ...]:
        """The `(start, stop)` feature columns of each frozen backbone."""
        return _to_column_ranges(
            sum(backbone.module.network.output_widths) for backbone in self.frozen
        )

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The column ranges of a single backbone's outputs, or else `view_columns`."""
        if len(self.frozen) == 1:
            return _to_column_ranges(self.frozen[0].module.network.output_widths)
        return self.view_columns

    @property
    def has_text_tower(self) -> bool:
        """Whether `embed_class_names` returns embeddings for some backbone."""
        return any(backbone.text_tower is not None for backbone in self.frozen)

    def embed_class_names(
        self, names: Sequence[ClassName], descriptions: Mapping[str, str] | None = None
    ) -> tuple[np.ndarray | None, ...]:
        """Embeds class names in the space of each frozen backbone's image features.

        Args:
            names: The classes.
            descriptions: Further words for some of them, by name.

        Returns:
            For each of `view_columns`, `[num_classes, stop - start]` embeddings with a norm of at
            most 1, or None if that backbone has no text tower.
        """
        return tuple(
            embed_class_names(backbone, list(map(str, names)), descriptions or {})
            for backbone in self.frozen
        )

    def make_example_inputs(self) -> Inputs:
        """Returns one row of zeros in the shape that the views read."""
        shape = (self.view_columns[-1][1],) if self.frozen else self.shape
        side_features = tuple(
            np.zeros((1, get_pretext_feature_width(variables)), np.float32)
            for variables in self.pretext
        )
        return Inputs(np.zeros((1, *shape), np.float32), side_features)

    def encode(self, values: np.ndarray, digests: np.ndarray | None = None) -> Inputs:
        """Runs the frozen networks.

        Args:
            values: `[num_images, *shape]` images or vectors.
            digests: `[num_images]` hashes of their content. With them, features are cached.

        Returns:
            `[num_images, num_features]` frozen features, or `values` without a frozen backbone;
            and beside them `[num_images, width]` for each pretext network.
        """
        features = [
            _compute_features(backbone, values, digests, self.dtype) for backbone in self.frozen
        ]
        squares = resize_to_squares(values) if self.pretext else values
        side_features = tuple(
            _compute_features(variables, squares, digests, _DEFAULT_DTYPE)
            for variables in self.pretext
        )
        return Inputs(np.concatenate(features, axis=1) if features else values, side_features)


def load_encoder(
    shape: Shape,
    *,
    backbone_names: Sequence[str],
    image_size: int,
    finetune: bool = False,
    precision: str = "auto",
    stored_digests: Sequence[str] = (),
) -> Encoder:
    """Builds an encoder, and downloads the weights that are not on disk.

    Args:
        shape: Of one stored image or vector.
        backbone_names: Hugging Face names or directories; empty for training from scratch.
        image_size: The longer side to which the backbones resize images.
        finetune: Whether the views train the backbone, in place of reading its frozen features.
        precision: The frozen backbones' dtype. `auto` is bfloat16 on an accelerator.
        stored_digests: `Encoder.digests` of a stored run, whose preprocessing is then reproduced.

    Returns:
        The encoder, without pretext networks.
    """
    if finetune and len(backbone_names) > 1:
        raise UserError(f"model.finetune=True takes one backbone, got {len(backbone_names)}.")
    backbones = tuple(load_backbone(name, image_size, stored_digests) for name in backbone_names)
    if finetune and backbones:
        return Encoder(shape, finetuned=backbones[0])
    if precision == "auto":
        precision = _DEFAULT_DTYPE if jax.default_backend() == "cpu" else "bfloat16"
    return Encoder(shape, frozen=backbones, dtype=precision)
