"""A custom loss term: `default`, with a penalty on entropy in the pool."""

import jax

import ssl_cotrain


def pool_entropy_loss(context):
    log_probabilities = jax.nn.log_softmax(context.pool.logits)  # [views, images, classes]
    return (
        -0.1
        * context.progress
        * (jax.numpy.exp(log_probabilities) * log_probabilities).sum(-1).mean()
    )


def get_config():
    config = ssl_cotrain.get_config("default")
    config.loss.extra = {"pool_entropy": pool_entropy_loss}
    return config
