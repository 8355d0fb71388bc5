"""The Ladder network's Γ-model (Rasmus et al., 2015): denoise the top layer of a noisy encoder."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "model.noise": 0.3,
            "train.pool_batch": 64,
            "loss.ladder": 1.0,
        },
    )
