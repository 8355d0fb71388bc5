"""`default`'s network and augmentation on the labelled images alone."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.labelled": "distort",
            "train.batch": 128,
            "train.balanced": True,
        },
    )
