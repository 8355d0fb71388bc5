"""A loss term with per-example state: Temporal Ensembling (Laine and Aila, 2017)."""

import dataclasses

import jax
import jax.numpy as jnp

import ssl_cotrain


@dataclasses.dataclass
class TemporalEnsembling:
    momentum: float = 0.6

    def init_state(self, setup):
        shape = (setup.num_views, setup.pool_size)
        return jnp.zeros((*shape, setup.num_classes)), jnp.zeros((*shape, 1))

    def __call__(self, context):
        (ensemble, counts), indices = context.state, context.pool.indices
        probabilities = jax.nn.softmax(context.pool.logits)  # [views, images, classes]
        previous, count = ensemble[:, indices], counts[:, indices]
        targets = previous / (1 - self.momentum ** jnp.maximum(count, 1))
        loss = ((count > 0) * (probabilities - targets) ** 2).mean()
        weight = 30 * jnp.exp(-5 * jnp.maximum(1 - context.progress / 0.27, 0) ** 2)

        updated = self.momentum * previous + (1 - self.momentum) * probabilities
        state = ensemble.at[:, indices].set(updated), counts.at[:, indices].set(count + 1)
        return weight * loss, state


def get_config():
    config = ssl_cotrain.get_config("supervised")
    config.model.dropout = 0.5
    config.train.pool_batch = 96
    config.loss.extra = {"ensembling": TemporalEnsembling()}
    config.user.momentum = 0.6
    return config
