"""FlexMatch (Zhang et al., 2021): FixMatch with lower thresholds for the less learned classes."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "randaugment",
            "select.criterion": "flexmatch",
            "loss.pseudo_label": 1.0,
        },
    )
