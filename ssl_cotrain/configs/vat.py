"""Virtual adversarial training (Miyato et al., 2018): be smooth in the most sensitive direction."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "train.pool_batch": 32,
            "loss.vat": 1.0,
        },
    )
