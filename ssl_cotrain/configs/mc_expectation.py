"""Bank et al., III-D: accept where the mean of 80 dropout passes exceeds a threshold."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_bank_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_bank_config(
        dataset,
        {
            "select.criterion": "mc_expectation",
            "select.threshold": 0.98,
        },
    )
