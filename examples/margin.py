"""A custom criterion: the margin between the top two classes, over 20 dropout passes."""

import jax.numpy as jnp

from ssl_cotrain import Criterion


def compute_margin(evidence):
    mean = evidence.probabilities.mean(1)  # [views, images, classes]
    ranked = jnp.sort(mean, axis=-1)
    return mean.argmax(-1), ranked[..., -1] - ranked[..., -2]


margin = Criterion(compute_margin, passes=20, name="mc_margin", threshold=0.8)
