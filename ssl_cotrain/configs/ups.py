"""UPS (Rizve et al., 2021): confident low-variance labels, negative labels, and restarts."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.labelled": "randaugment",
            "augment.student": "randaugment",
            "model.dropout": 0.3,
            "train.schedule": "growing",
            "train.rounds": 5,
            "train.epochs": 4.0,
            "train.batch": 64,
            "train.pool_batch": 32,
            "train.restart": True,
            "train.balanced": True,
            "select.criterion": "ups",
            "select.threshold": 0.7,
            "loss.negative": 1.0,
        },
    )
