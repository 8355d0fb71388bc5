"""The shipped configs, and what several of them share."""

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.configuration.loader import override_config, unflatten_config
from ssl_cotrain.configuration.setting import DefaultThreshold
from ssl_cotrain.errors import make_unknown_name_error

Values = dict[str, ConfigValue]

_SOURCES = {"mnist": "mnist", "cifar10": "cifar10", "cifar100": "cifar100", "svhn": "svhn_cropped"}
_PAPER_LABEL_COUNTS = {"mnist": 100, "cifar10": 4000, "cifar100": 4000, "svhn": 1000}
_THRESHOLD_KEYS = ("select.threshold", "select.final_threshold")


def make_config(
    values: Values, dataset: str | None, label_counts: dict[str, int] = _PAPER_LABEL_COUNTS
) -> ConfigDict:
    """Returns a config of `values`. A `dataset` adds its source and its entry of `label_counts`."""
    values = values | {
        key: DefaultThreshold(values[key]) for key in _THRESHOLD_KEYS if key in values
    }
    if dataset is None:
        return unflatten_config(values)
    if dataset not in label_counts:
        raise make_unknown_name_error("data set", dataset, label_counts)
    counts = dict.fromkeys(("data.num_labels", "data.paper_labels"), label_counts[dataset])
    return unflatten_config({"data.source": f"tfds:{_SOURCES[dataset]}", **counts, **values})


def make_bank_config(dataset: str | None, values: Values) -> ConfigDict:
    """Returns the training that Bank, Greenfeld and Hyams's five criteria share, with `values`."""
    shared = {
        "model.scratch": "bank_cnn",
        "model.dropout": 0.5,
        "data.limit": 50_000 if dataset else 0,
        "augment.flip": False,
        "train.schedule": "alternating",
        "train.epochs": 40,
        "train.rounds": 100,
        "train.batch": 128,
        "train.balanced": True,
        "train.optimizer": "muon",
        "train.decay": "trapezoid",
        "train.learning_rate": 0.04,
        "train.weight_decay": 0.03,
        "loss.entropy": 1.0,
        "loss.final_entropy": 0.0,
        "loss.entropy_power": 8.0,
    }
    return make_config(shared | values, dataset, {"mnist": 100})


def make_diaz_config(dataset: str | None, values: Values) -> ConfigDict:
    """Returns the training of Díaz et al. (2021, Table 1 and Algorithm 1), with `values`."""
    shared = {
        "model.views": 2,
        "model.dropout": 0.2,
        "augment.flip": False,
        "train.schedule": "growing",
        "train.rounds": 5,
        "train.epochs": 50,
        "train.batch": 64,
        "train.cycle_per_round": True,
        "select.threshold": 0.9,
        "select.keep": True,
        "predict.view": 1,
    }
    config = make_config(shared | values, dataset, _PAPER_LABEL_COUNTS | {"mnist": 12_000})
    if dataset in (None, "mnist"):
        return config
    return override_config(
        config,
        {
            "model.backbone": "timm/resnet50.a1_in1k",
            "model.finetune": True,
            "train.learning_rate": 1e-3,
        },
    )


def make_baseline_config(dataset: str | None, values: Values) -> ConfigDict:
    """Returns the network, optimizer and length that `default` and the baselines share."""
    shared = {
        "augment.labelled": "weak",
        "train.optimizer": "muon",
        "train.decay": "trapezoid",
        "train.weight_decay": 0.03,
        "train.average": 0.99,
        "select.scale_momentum": True,
    }
    return make_config(shared | values, dataset)
