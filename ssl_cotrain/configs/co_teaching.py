"""Co-teaching (Han et al., 2018): against wrong labels, each view selects examples for the other."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.labelled": "distort",
            "model.views": 2,
            "train.batch": 128,
            "train.balanced": True,
            "loss.cross_entropy": 0.0,
            "loss.co_teaching": 1.0,
        },
    )
