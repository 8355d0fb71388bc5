"""Converts a model, with its backbones, to one ONNX graph from images to probabilities."""

import dataclasses
import functools
import importlib.util
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.array_types import Json
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.data.image_decoding import compute_fitted_size
from ssl_cotrain.errors import UserError
from ssl_cotrain.features.encoder import apply_backbone
from ssl_cotrain.features.pretext_training import compute_pretext_features, resize_to_squares
from ssl_cotrain.models.classifier import Inputs, Variables
from ssl_cotrain.pipeline.trained_model import Model
from ssl_cotrain.storage.limits import check_limit

if TYPE_CHECKING:
    import onnx

_INPUT_NAME, _OUTPUT_NAME = "images", "probabilities"
_OPSET = 21
_METADATA_VERSION = 1
_MAX_WEIGHT_BYTES = 2_000_000_000  # A protocol buffer holds less than 2 GiB.
_MAX_PIXEL = 255
_TOLERANCE = 1e-3


class _Weights(NamedTuple):
    """A model's arrays. As arguments, they are not compiled into a jitted function."""

    backbones: tuple[Variables, ...]
    pretext: tuple[Variables, ...]
    views: tuple[Variables, ...]


def _resize_to_square(image: Array) -> Array:
    """Does `resize_to_squares` on `[height, width, channels]` uint8, as traceable operations."""
    shape = resize_to_squares(np.zeros((1, *image.shape), np.uint8)).shape[1:]
    if image.shape == shape:
        return image
    height, width = compute_fitted_size(image.shape[0], image.shape[1], shape)
    x = image.astype(jnp.float32)
    for size in ((image.shape[0], width), (height, width)):  # Pillow rounds after each axis.
        x = jnp.floor(jax.image.resize(x, (*size, shape[2]), "cubic") + 0.5).clip(0, _MAX_PIXEL)
    gaps = shape[0] - height, shape[1] - width, 0
    x = jnp.pad(x, [(gap // 2, gap - gap // 2) for gap in gaps], mode="mean")
    return jnp.round(x).astype(jnp.uint8)


def _compute_probabilities(model: Model, weights: _Weights, image: Array) -> Array:
    """Does for one image, as a pure function, what `Model.predict_proba` does in cached stages."""
    encoder, images = model.encoder, image[None]
    features = [
        apply_backbone(backbone.module, variables, images)
        for backbone, variables in zip(encoder.frozen, weights.backbones, strict=True)
    ]
    squares = Inputs(_resize_to_square(image)[None] if encoder.pretext else images)
    inputs = Inputs(
        jnp.concatenate(features, axis=1) if features else images,
        tuple(compute_pretext_features(variables, squares) for variables in weights.pretext),
    )
    return model.predictor.compute_probabilities(weights.views, inputs, model.temperature)[0]


def _trace_to_primitives(
    function: Callable[[Array], Array], example: np.ndarray
) -> Callable[[Array], Array]:
    """Returns `function` as primitive operations, which bypass the converter's patches to Flax.

    What does not depend on the input, such as MC dropout's masks, becomes a constant.
    """
    with jax.disable_jit():  # Inlines nested functions.
        apply_traced = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(function)(example))

    def fold_constants(image: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return apply_traced(image)[0]

    apply_folded = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(fold_constants)(example))
    return lambda image: apply_folded(image)[0]


def _add_batch_axis(proto: "onnx.ModelProto", example: np.ndarray, num_classes: int) -> None:
    """Wraps the graph of one image in a loop, in place.

    The converter fails on a symbolic batch size in common operations such as padding, and a user's
    module may call `len(x)`.
    """
    from onnx import TensorProto, helper

    loop = helper.make_node(
        "Scan", [_INPUT_NAME], [_OUTPUT_NAME], body=proto.graph, num_scan_inputs=1
    )
    input_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    proto.graph.Clear()
    proto.graph.name = "ssl_cotrain"
    proto.graph.node.append(loop)
    proto.graph.input.append(
        helper.make_tensor_value_info(_INPUT_NAME, input_type, ["batch", *example.shape])
    )
    proto.graph.output.append(
        helper.make_tensor_value_info(_OUTPUT_NAME, TensorProto.FLOAT, ["batch", num_classes])
    )


def _describe_model(model: Model) -> dict[str, Json]:
    is_image = len(model.encoder.shape) > 1
    return {
        "format_version": _METADATA_VERSION,
        "classes": model.classes,
        "input_shape": model.encoder.shape,
        "input_range": [0, _MAX_PIXEL] if is_image else None,
        "pixel_range": model.pixel_range,
    }


def _serialize_model(model: Model, weights: _Weights, example: np.ndarray) -> bytes:
    import jax2onnx
    import onnx

    function = _trace_to_primitives(
        functools.partial(_compute_probabilities, model, weights), example
    )
    proto = jax2onnx.to_onnx(function, [example], opset=_OPSET)
    _add_batch_axis(proto, example, len(model.classes))
    metadata = {key: json.dumps(value) for key, value in _describe_model(model).items()}
    onnx.helper.set_model_props(proto, metadata)
    return proto.SerializeToString()


def _run_onnx(content: bytes, example: np.ndarray) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, {_INPUT_NAME: example[None]})[0][0]


def convert_to_onnx(model: Model) -> bytes:
    """Converts a model, and compares the result with it on one random input.

    Args:
        model: A trained model.

    Returns:
        The content of a self-contained float32 ONNX file, as `docs/export.md` describes it.
    """
    if importlib.util.find_spec("jax2onnx") is None:
        raise UserError("--format=onnx needs the `onnx` extra: pip install '.[onnx]'")
    config = override_config(model.config, {"model.precision": "float32"})
    model = dataclasses.replace(model, config=config)
    encoder = model.encoder
    backbone_variables = tuple(backbone.variables for backbone in encoder.frozen)
    weights = _Weights(backbone_variables, encoder.pretext, model.variables)
    weight_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(weights))
    check_limit("The size of an ONNX model's weights in bytes", weight_bytes, _MAX_WEIGHT_BYTES)

    example = np.random.default_rng(0).random(encoder.shape, np.float32)
    if len(encoder.shape) > 1:
        example = (example * _MAX_PIXEL).astype(np.uint8)
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(functools.partial(_compute_probabilities, model))(weights, example)
        try:
            content = _serialize_model(model, weights, example)
            difference = np.abs(_run_onnx(content, example) - expected).max()
        except Exception as error:  # The converter and the runtime share no narrower type.
            raise UserError(f"Cannot convert this model to ONNX: {error!r}") from error
    if not difference <= _TOLERANCE:
        raise UserError(
            f"Cannot convert this model to ONNX: a probability changes by {difference:.2g}."
        )
    return content
