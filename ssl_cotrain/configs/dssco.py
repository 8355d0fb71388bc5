"""DSSCo-Training (Díaz et al., 2021): two views with pretext features, which must agree."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_diaz_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_diaz_config(
        dataset,
        {
            "pretext.tasks": ("filter", "rotation"),
            "select.sharing": "agreed",
            "pretext.features": "flattened",
            "loss.beta": 0.01,
        },
    )
