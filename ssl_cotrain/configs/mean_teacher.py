"""Mean Teacher (Tarvainen and Valpola, 2017): match the probabilities of the weight average."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "weak",
            "model.dropout": 0.5,
            "select.averaged_teacher": True,
            "loss.consistency": 30.0,
            "loss.ramp": 0.25,
            "loss.ramp_shape": "gaussian",
        },
    )
