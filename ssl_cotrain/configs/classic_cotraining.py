"""Classical co-training, as in Díaz et al. (2021): each view labels images for the other."""

from ml_collections import ConfigDict

from ssl_cotrain.configs import make_diaz_config


def get_config(dataset: str | None = None) -> ConfigDict:
    return make_diaz_config(
        dataset,
        {
            "select.sharing": "others",
        },
    )
