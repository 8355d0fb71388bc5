"""DSSCo-Training with pretext networks that train together with the views (Díaz et al., 2021)."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_diaz_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_diaz_config(
        dataset,
        {
            "pretext.joint_tasks": ("filter", "rotation"),
            "augment.student": "none",
            "train.pool_batch": 32,
            "select.sharing": "agreed",
            "loss.beta": 0.01,
            "loss.pretext": 1.0,
        },
    )
