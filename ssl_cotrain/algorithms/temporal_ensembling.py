"""Temporal Ensembling (Laine and Aila, 2017, Algorithm 2)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from ssl_cotrain.algorithms.losses import Context, TermSetup


@dataclasses.dataclass(frozen=True)
class TemporalEnsembling:
    """The mean squared error between a prediction and the EMA of the example's earlier ones.

    The paper updates every EMA after each epoch. Here an example's is updated whenever it is in a
    batch, which is the same for a pool example, and the bias correction counts those updates.

    Attributes:
        momentum: α, the decay of the EMA.
    """

    momentum: float = 0.6

    def init_state(self, setup: TermSetup) -> dict[str, Array]:
        """Returns the paper's Z, `[num_views, num_examples, num_classes]`, and its update counts."""
        return {
            "ensemble": jnp.zeros((setup.num_views, setup.num_examples, setup.num_classes)),
            "update_count": jnp.zeros(setup.num_examples),
        }

    def __call__(self, context: Context) -> tuple[Array, dict[str, Array]]:
        labeled, pool, state = context.labelled, context.pool, context.state
        indices = jnp.concatenate([labeled.indices, pool.indices])
        probabilities = jax.nn.softmax(jnp.concatenate([labeled.logits, pool.logits], axis=1))
        ensemble, update_count = state["ensemble"][:, indices], state["update_count"][indices]

        has_target = update_count > 0
        targets = ensemble / (1 - self.momentum ** jnp.maximum(update_count, 1))[:, None]
        loss = (has_target * jnp.square(probabilities - targets).mean(-1)).mean(-1).sum()

        # Repeats of an example write their mean, since a scatter's order of writes is undefined.
        is_same = indices[:, None] == indices
        predictions = (is_same / is_same.sum(1, keepdims=True)) @ lax.stop_gradient(probabilities)
        ensemble = self.momentum * ensemble + (1 - self.momentum) * predictions
        return loss, {
            "ensemble": state["ensemble"].at[:, indices].set(ensemble),
            "update_count": state["update_count"].at[indices].set(update_count + 1),
        }
