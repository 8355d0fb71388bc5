"""Bank et al., III-B: accept where two networks agree. This is Table II, which maximises entropy.

`loss.entropy=-1` gives Table I, and `select.threshold` is the floor that both must exceed.
"""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_bank_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_bank_config(
        dataset,
        {
            "select.criterion": "ensemble_consensus",
            "select.threshold": 0.0,
            "model.views": 2,
            "loss.final_entropy": None,
            "loss.entropy_by_view": (1.0, 0.1),
        },
    )
