"""Bank et al., III-A: accept where the top probability exceeds a threshold."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_bank_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_bank_config(
        dataset,
        {
            "select.criterion": "softmax_threshold",
            "select.threshold": 0.99,
        },
    )
