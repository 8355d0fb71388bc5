"""FixMatch (Sohn et al., 2020): label a weak augmentation, learn on a strong one."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "randaugment",
            "select.threshold": 0.95,
            "loss.pseudo_label": 1.0,
        },
    )
