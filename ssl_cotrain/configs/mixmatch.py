"""MixMatch (Berthelot et al., 2019): MixUp between labelled images and sharpened predictions."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "train.pool_batch": 32,
            "loss.mixmatch": 75.0,
            "loss.ramp": 1.0,
        },
    )
