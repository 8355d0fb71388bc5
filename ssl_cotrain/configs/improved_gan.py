"""Improved GAN (Salimans et al., 2016): the classifier also tells real images from generated ones."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "train.pool_batch": 32,
            "loss.gan": 0.1,  # At the paper's 1, a short run is worse than the labels alone.
        },
    )
