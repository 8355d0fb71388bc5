"""Bank et al., III-C: accept where 80 dropout passes agree. `select.passes=25` gives Table IV."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_bank_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_bank_config(
        dataset,
        {
            "select.criterion": "dropout_consensus",
            "select.threshold": 0.95,
        },
    )
