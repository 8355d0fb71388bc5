"""Embeds class names with a vision-language backbone's text tower."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_cotrain.errors import UserError
from ssl_cotrain.features import weight_files
from ssl_cotrain.features.feature_cache import load_or_compute_features
from ssl_cotrain.features.pretrained_weights import TOKENIZER_FILES, Backbone
from ssl_cotrain.models.classifier import Variables
from ssl_cotrain.models.siglip import SiglipTextTower
from ssl_cotrain.storage.atomic import read_json
from ssl_cotrain.storage.hashing import compute_digest

_TOKEN_EMBEDDINGS = "text_model.embeddings.token_embedding.weight"
_PROMPT_TEMPLATES = ("this is a photo of {}.", "{}")
_BATCH_SIZE = 4
_SHARD_SIZE = 64
_UINT64_HEX_DIGITS = 16


def format_prompts(class_name: str, description: str | None = None) -> list[str]:
    """Returns the texts that stand for a class, in lower case, as SigLIP was trained."""
    subject = class_name.replace("_", " ")
    if description:
        subject += f", {description.rstrip('.')}"
    # A directory's name may hold bytes that are not UTF-8, which the tokenizer rejects.
    subject = subject.lower().encode(errors="replace").decode()
    return [template.format(subject) for template in _PROMPT_TEMPLATES]


def tokenize_texts(directory: Path, texts: Sequence[str], sequence_length: int) -> np.ndarray:
    """Converts texts to token ids.

    Args:
        directory: Holds the `TOKENIZER_FILES`.
        texts: The texts.
        sequence_length: Each is padded or truncated to this many tokens.

    Returns:
        `[num_texts, sequence_length]` token ids.
    """
    import tokenizers

    tokenizer_path, config_path = (directory / name for name in TOKENIZER_FILES)
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        # `tokenizers` 1.0 added this step, and `transformers` still requires an earlier version.
        encoder: Any = getattr(tokenizer, "compile", lambda: tokenizer)()
        pad_id = encoder.token_to_id(read_json(config_path)["pad_token"])
        token_ids = np.full((len(texts), sequence_length), pad_id, np.int32)
    except Exception as error:  # `tokenizers` raises no narrower type.
        raise UserError(f"Cannot read the tokenizer in {directory}: {error!r}.") from error
    for row, text in zip(token_ids, texts, strict=True):
        *ids, last_id = encoder.encode(text).ids
        ids = [*ids[: sequence_length - 1], last_id]  # Truncation keeps the end-of-text token.
        row[: len(ids)] = ids
    return token_ids


@functools.partial(jax.jit, static_argnums=0)
def _apply_tower(tower: SiglipTextTower, variables: Variables, tokens: np.ndarray) -> Array:
    return jnp.asarray(tower.apply(variables, tokens))


def _load_text_encoder(
    tower: SiglipTextTower, weight_paths: Sequence[Path], texts: Sequence[str]
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from indices into `texts` to their embeddings."""
    token_ids = tokenize_texts(weight_paths[0].parent, texts, tower.sequence_length)
    example = np.zeros((1, tower.sequence_length, tower.spec.width), np.float32)
    variables = jax.device_put(
        weight_files.read_variables(
            weight_paths, lambda: tower.init(jax.random.key(0), example), text_tower=True
        )
    )
    table_path = weight_files.list_tensors(weight_paths)[_TOKEN_EMBEDDINGS]

    def embed_batch(rows: np.ndarray) -> np.ndarray:
        padded_ids = token_ids[np.resize(rows, _BATCH_SIZE)]
        tokens = weight_files.read_rows(table_path, _TOKEN_EMBEDDINGS, padded_ids)
        return np.asarray(_apply_tower(tower, variables, tokens))[: len(rows)]

    def embed_rows(rows: np.ndarray) -> np.ndarray:
        batches = np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE))
        return np.concatenate([embed_batch(batch) for batch in batches])

    return embed_rows


def embed_texts(backbone: Backbone, texts: Sequence[str]) -> np.ndarray | None:
    """Embeds texts. The tokenizer and the text tower are loaded only for those not yet cached.

    Args:
        backbone: The model.
        texts: Sentences, as from `format_prompts`.

    Returns:
        `[num_texts, width]` embeddings in the space of the backbone's image features, not
        normalized; or None if it has no text tower.
    """
    if (tower := backbone.text_tower) is None:
        return None
    tokenizer_paths = [backbone.weight_paths[0].with_name(name) for name in TOKENIZER_FILES]
    for path in tokenizer_paths:
        if not path.exists():
            raise UserError(
                f"{path} is missing. Add it, or pass --config.model.use_class_names=false."
            )
    load_encoder = functools.cache(lambda: _load_text_encoder(tower, backbone.weight_paths, texts))
    digests = [int(compute_digest(text)[:_UINT64_HEX_DIGITS], 16) for text in texts]
    return load_or_compute_features(
        weight_files.compute_file_digest(tokenizer_paths, backbone.digest),
        np.array(digests, np.uint64),
        tower.output_width,
        lambda rows: load_encoder()(rows),
        _SHARD_SIZE,
        description="Embedding class names",
    )


def embed_class_names(
    backbone: Backbone, names: Sequence[str], descriptions: Mapping[str, str]
) -> np.ndarray | None:
    """Embeds each class as the mean of its prompts' unit vectors.

    Args:
        backbone: The model.
        names: The classes.
        descriptions: Further words for some of them, by name.

    Returns:
        `[num_classes, width]` embeddings, or None if the backbone has no text tower.
    """
    prompts = [text for name in names for text in format_prompts(name, descriptions.get(name))]
    if (embeddings := embed_texts(backbone, prompts)) is None:
        return None
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings.reshape(len(names), len(_PROMPT_TEMPLATES), -1).mean(1)
