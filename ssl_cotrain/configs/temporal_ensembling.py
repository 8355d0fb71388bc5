"""Temporal Ensembling (Laine and Aila, 2017): match the EMA of each image's past predictions."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "model.dropout": 0.5,
            "loss.temporal_ensembling": 30.0,
            "loss.ramp": 0.27,
            "loss.ramp_shape": "gaussian",
        },
    )
