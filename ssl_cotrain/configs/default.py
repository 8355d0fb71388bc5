"""The recommended method: co-training on frozen features, or self-training from scratch."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_baseline_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_baseline_config(
        dataset,
        {
            "augment.labelled": "distort",
            "train.solver": "auto",
            "train.balanced": True,
            "guesses.share": 0.9,
            "select.threshold": 0.5,
            "select.final_threshold": 0.9,
            "select.averaged_teacher": True,
            "select.alignment": 1.0,
            "select.balanced_alignment": 1.0,
            "select.alignment_uncertainty": 0.08,
            "select.reject_strays": True,
            "loss.soft_label": 1.0,
            "loss.ramp": 0.1,
            "predict.calibrate": True,
        },
    )
