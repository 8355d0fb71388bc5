"""SoftMatch (Chen et al., 2023): FixMatch with Gaussian weights in place of a threshold."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "randaugment",
            "select.criterion": "softmatch",
            "loss.pseudo_label": 1.0,
        },
    )
