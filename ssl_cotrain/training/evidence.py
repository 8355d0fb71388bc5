"""Runs the views on a chunk of examples, and applies a criterion's score to their outputs."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ssl_cotrain.algorithms.confidence_scores import Evidence
from ssl_cotrain.algorithms.criteria import Criterion
from ssl_cotrain.errors import UserError
from ssl_cotrain.models.classifier import Inputs, Variables, View
from ssl_cotrain.models.dropout import apply_mc_dropout


def compute_evidence(
    views: tuple[View, ...],
    variables: tuple[Variables, ...],
    inputs: Inputs,
    key: Array,
    passes: int,
    temperature: ArrayLike = 1.0,
) -> Evidence:
    """Runs every view in inference mode.

    Args:
        views: The networks.
        variables: One tree for each view.
        inputs: `num_examples` rows.
        key: Draws the dropout masks.
        passes: The number of MC-dropout passes; 0 for none.
        temperature: Divides the logits.

    Returns:
        The probabilities and features, without the labeled examples' fields.
    """
    outputs = [
        apply_mc_dropout(view, variables[index], inputs, jax.random.fold_in(key, index), passes)
        for index, view in enumerate(views)
    ]
    sampled_logits, plain_logits, features = zip(*outputs, strict=True)
    return Evidence(
        jax.nn.softmax(jnp.stack(sampled_logits) / temperature),
        jax.nn.softmax(jnp.stack(plain_logits) / temperature),
        features,
    )


def apply_criterion(criterion: Criterion, evidence: Evidence) -> tuple[Array, Array]:
    """Calls a score, which may be a user's. Returns `[num_views, num_examples]` labels and scores."""
    result = criterion.score(evidence)
    expected = evidence.plain.shape[:2]
    actual = list(map(jnp.shape, result)) if isinstance(result, tuple) else jnp.shape(result)
    if actual != [expected, expected]:
        raise UserError(
            f"select.criterion must return (labels, scores), each [views, images] = {expected}; "
            f"its result has the shape {actual}."
        )
    labels, scores = result
    return jnp.int32(labels), jnp.float32(scores)
