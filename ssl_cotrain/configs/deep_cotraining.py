"""Deep Co-Training (Qiao et al., 2018): views agree, yet resist each other's adversarial examples."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "model.views": 2,
            "select.sharing": "agreed",
            "loss.agreement": 10.0,
            "loss.adversarial": 0.5,
            "loss.ramp": 0.13,
            "loss.ramp_shape": "gaussian",
        },
    )
