"""Writes pretrained models of one block, with random weights under PyTorch's names."""

import json

import numpy as np
import safetensors.numpy

WIDTH, SEQUENCE_LENGTH = 16, 10
VOCABULARY = ["<pad>", "<eos>", "<unk>", "this", "is", "a", "photo", "of", "cat", "dog", "hot"]
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
_DENSE, _NORM, _PATCHES = (WIDTH, WIDTH), (WIDTH,), (WIDTH, 3, 4, 4)
_ATTENTION = [
    *(f"attention.attention.{name}" for name in ("query", "key", "value")),
    "attention.output.dense",
]


def write_json(path, value):
    path.write_text(json.dumps(value))


def _get_layer_shapes(prefix, dense_names, norm_names=()):
    return {f"{prefix}{name}": _DENSE for name in dense_names} | {
        f"{prefix}{name}": _NORM for name in norm_names
    }


def _write_model(directory, config, layer_shapes, other_shapes):
    shapes = {f"{name}.weight": shape for name, shape in layer_shapes.items()}
    shapes |= {f"{name}.bias": (WIDTH,) for name in layer_shapes} | other_shapes
    rng = np.random.default_rng(0)
    tensors = {name: np.float32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    directory.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    write_json(directory / "config.json", config)
    normalization = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
    write_json(directory / "preprocessor_config.json", normalization)
    return directory


def write_vit(directory, model_type="dinov2", **config):
    """Writes a `vit`, `dinov2` or `dinov2_with_registers`. Returns `directory`."""
    config |= _SIZES | {"model_type": model_type, "patch_size": 4, "image_size": 12}
    config |= {"mlp_ratio": 1, "intermediate_size": WIDTH, "layer_norm_eps": 1e-6}
    block = "encoder.layer.0."
    other_shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 10, WIDTH),
    }
    if model_type == "vit":
        mlp, norms = ["intermediate.dense", "output.dense"], ["layernorm_before", "layernorm_after"]
    else:
        mlp, norms = ["mlp.fc1", "mlp.fc2"], ["norm1", "norm2"]
        other_shapes |= {f"{block}layer_scale{index}.lambda1": (WIDTH,) for index in (1, 2)}
    if model_type == "dinov2_with_registers":
        config["num_register_tokens"] = 2
        other_shapes["embeddings.register_tokens"] = 1, 2, WIDTH
    layers = _get_layer_shapes(block, _ATTENTION + mlp, norms)
    layers |= {"layernorm": _NORM, "embeddings.patch_embeddings.projection": _PATCHES}
    return _write_model(directory, config, layers, other_shapes)


def _write_tokenizer(directory):
    def make_piece(kind, name):
        return {kind: {"id": name, "type_id": 0}}

    template = [make_piece("Sequence", "A"), make_piece("SpecialToken", "<eos>")]
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": [*template, make_piece("Sequence", "B")],
            "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }
    write_json(directory / "tokenizer.json", tokenizer)
    write_json(directory / "tokenizer_config.json", {"pad_token": "<pad>"})


def write_siglip(directory):
    """Writes both towers and a tokenizer. Returns `directory`."""
    sizes = _SIZES | {"intermediate_size": WIDTH}
    text_sizes = {"max_position_embeddings": SEQUENCE_LENGTH, "vocab_size": len(VOCABULARY)}
    config = {
        "model_type": "siglip",
        "vision_config": sizes | {"image_size": 8, "patch_size": 4},
        "text_config": sizes | text_sizes,
    }
    mlp = ["mlp.fc1", "mlp.fc2"]
    attention = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
    layers = {"vision_model.embeddings.patch_embedding": _PATCHES}
    for tower in ("vision_model", "text_model"):
        norms = "layer_norm1", "layer_norm2"
        layers |= _get_layer_shapes(f"{tower}.encoder.layers.0.", attention + mlp, norms)
    layers |= _get_layer_shapes("vision_model.head.", ["attention.out_proj", *mlp], ["layernorm"])
    layers |= _get_layer_shapes("text_model.", ["head"], ["final_layer_norm"])
    layers["vision_model.post_layernorm"] = _NORM
    other_shapes = {
        "logit_scale": (1,),
        "logit_bias": (1,),
        "vision_model.embeddings.position_embedding.weight": (4, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.position_embedding.weight": (SEQUENCE_LENGTH, WIDTH),
        "text_model.embeddings.token_embedding.weight": (len(VOCABULARY), WIDTH),
    }
    _write_model(directory, config, layers, other_shapes)
    _write_tokenizer(directory)
    return directory
