"""Bank et al., III-E, as in their best run: the mean's lower bound against a falling threshold."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_bank_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_bank_config(
        dataset,
        {
            "select.criterion": "credible_interval",
            "select.threshold": 0.98,
            "select.final_threshold": 0.9,
            "loss.final_entropy": -0.5,
        },
    )
