"""Pseudo-Label (Lee, 2013): every pool image's top class, under a weight that rises to 3."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.teacher": "none",
            "augment.student": "weak",
            "model.dropout": 0.5,
            "select.threshold": 0.0,
            "select.averaged_teacher": True,
            "loss.pseudo_label": 3.0,
            "loss.ramp": 0.6,
        },
    )
