"""FreeMatch (Wang et al., 2023): FixMatch with thresholds that adapt, and a fairness term."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.student": "randaugment",
            "select.criterion": "freematch",
            "loss.pseudo_label": 1.0,
            "loss.fairness": 0.01,
        },
    )
