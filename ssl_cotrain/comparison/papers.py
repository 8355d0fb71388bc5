"""The two papers' tables as comparisons, beside their published figures."""

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from ssl_cotrain.array_types import ConfigValue
from ssl_cotrain.comparison import published
from ssl_cotrain.comparison.grid import Run, VariedValues, expand_grid
from ssl_cotrain.comparison.records import Row
from ssl_cotrain.comparison.result import Comparison
from ssl_cotrain.comparison.runner import compare
from ssl_cotrain.configuration.loader import FlatConfig, get_config
from ssl_cotrain.data import sources
from ssl_cotrain.errors import UserError, make_unknown_name_error
from ssl_cotrain.pipeline.time_estimate import estimate_seconds, format_duration

log = logging.getLogger(__name__)


class Paper(NamedTuple):
    """The shipped config that has a paper's label counts, and how our runs depart from it."""

    main_config: str
    departures: tuple[str, ...]


class PaperRow(NamedTuple):
    """A shipped config's name, and the values that the row changes in it."""

    config_name: str
    overrides: Mapping[str, ConfigValue]


class PaperTable(NamedTuple):
    """A table as a grid: each of its data sets × its rows × its varied keys."""

    paper: Paper
    datasets: tuple[str, ...]
    rows: Mapping[str, PaperRow]
    vary: VariedValues


class DatasetSize(NamedTuple):
    """What identifies one of the papers' data sets."""

    num_channels: int
    num_classes: int
    num_images: int


_BANK = Paper(
    "credible_interval",
    (
        "The final model is scored; the paper's column is its best accuracy.",
        "Except in bank:80, labels are drawn equally from each class; data.balanced=False draws them at random.",
        "The paper states a learning rate of 1e-6, for its ensemble, and no optimiser. The optimiser and its learning rate here are our choice.",
        "The widths, the batch size and the shape of λ's schedule are our choice.",
    ),
)
_DIAZ = Paper(
    "dssco",
    (
        "MNIST uses a small network in place of ResNet-50, which otherwise starts from timm's ImageNet weights.",
        "Both views step on the same batch, and a round continues from the last one's weights.",
        "log h₁ has a floor of log 0.001 in the β term.",
        "The supervised row is this project's, with augmentation; the paper has none.",
    ),
)
_DATASET_SIZES = {
    "mnist": DatasetSize(1, 10, 60_000),
    "cifar10": DatasetSize(3, 10, 50_000),
    "svhn": DatasetSize(3, 10, 73_257),
    "cifar100": DatasetSize(3, 100, 50_000),
}
_BANK_LABEL_COUNTS = (100, 150, 300, 1000)
_FIXED_THRESHOLD = {"select.final_threshold": None, "loss.final_entropy": 0.0}
_DIAZ_ROWS = {name: PaperRow(name, {}) for name in ("supervised", "dssco", "classic_cotraining")}


def _define_bank_table(config_name: str, overrides: FlatConfig) -> PaperTable:
    rows = {config_name: PaperRow(config_name, overrides)}
    return PaperTable(_BANK, ("mnist",), rows, {"data.num_labels": _BANK_LABEL_COUNTS})


TABLES = {
    "bank:1": _define_bank_table("ensemble_consensus", {"loss.entropy": -1.0}),
    "bank:2": _define_bank_table("ensemble_consensus", {}),
    "bank:3": _define_bank_table("dropout_consensus", {}),
    "bank:4": _define_bank_table("dropout_consensus", {"select.passes": 25}),
    "bank:5": PaperTable(
        _BANK,
        ("mnist",),
        {
            "fixed threshold": PaperRow("credible_interval", _FIXED_THRESHOLD),
            "falling threshold": PaperRow("credible_interval", {}),
        },
        vary={},
    ),
    # The paper's text reports that self-training failed from 80 labels drawn at random.
    "bank:80": PaperTable(
        _BANK,
        ("mnist",),
        {
            "credible_interval": PaperRow(
                "credible_interval",
                {"data.num_labels": 80, "data.paper_labels": 80, "data.balanced": False},
            )
        },
        vary={},
    ),
    "diaz:2": PaperTable(_DIAZ, ("cifar10", "svhn"), _DIAZ_ROWS, vary={}),
    "diaz:3": PaperTable(_DIAZ, ("cifar100", "mnist"), _DIAZ_ROWS, vary={}),
    "diaz:4": PaperTable(
        _DIAZ,
        ("cifar10",),
        {"dssco": PaperRow("dssco", {})},
        {"loss.beta": tuple(published.DIAZ_ERRORS_BY_BETA), "train.epochs": published.DIAZ_EPOCHS},
    ),
}


def _get_bank_figures(table_name: str, run: Run) -> Row:
    results = published.BANK_RESULTS[table_name, run.cell.config_name]
    if (result := results.get(run.config.data.num_labels)) is None:
        names = "error", "precision", "coverage", "basic_accuracy"
        return {f"published_{name}": None for name in names}
    return {
        "published_error": "fail" if result.best_accuracy is None else 1 - result.best_accuracy,
        "published_precision": result.precision,
        "published_coverage": result.coverage,
        "published_basic_accuracy": result.basic_accuracy,
    }


def _get_diaz_figures(table_name: str, run: Run) -> Row:
    percent = published.DIAZ_ERRORS.get(run.cell.config_name)
    if table_name == "diaz:4":
        errors = published.DIAZ_ERRORS_BY_BETA.get(run.config.loss.beta, ())
        errors_by_epochs = dict(zip(published.DIAZ_EPOCHS, errors, strict=False))
        percent = errors_by_epochs.get(run.config.train.epochs)
    return {"published_error": None if percent is None else percent / 100}


def _find_nearest_dataset(source: str, datasets: Sequence[str]) -> str:
    train = sources.list_source(source).get("train")
    if train is None:
        return datasets[0]
    num_classes = len(set(train.class_names) - {None})
    size = DatasetSize(train.content.get_shape()[-1], num_classes, len(train.ids))
    return min(
        datasets,
        key=lambda name: [abs(a - b) for a, b in zip(_DATASET_SIZES[name], size, strict=True)],
    )


def _select_datasets(name: str, source: str | None) -> tuple[str, Sequence[str]]:
    """Splits `PAPER:TABLE[:DATASET]` into the table's name and the data sets to run."""
    parts = name.split(":")
    table_name, requested_datasets = ":".join(parts[:2]), parts[2:]
    if table_name not in TABLES:
        raise make_unknown_name_error("table", name, TABLES)
    datasets = TABLES[table_name].datasets
    if set(requested_datasets) - set(datasets):
        raise UserError(f"{table_name} has the data sets {' and '.join(datasets)}.")
    candidates = requested_datasets or datasets
    if source and len(candidates) > 1:
        return table_name, [_find_nearest_dataset(source, candidates)]
    return table_name, candidates


def _build_configs(table: PaperTable, dataset: str, overrides: FlatConfig) -> dict[str, ConfigDict]:
    num_labels = get_config(f"{table.paper.main_config}:{dataset}").data.num_labels
    label_counts = {"data.num_labels": num_labels, "data.paper_labels": num_labels}
    suffix = "" if table.paper is _BANK else f":{dataset}"
    return {
        row_name + suffix: get_config(
            f"{row.config_name}:{dataset}", {**label_counts, **row.overrides, **overrides}
        )
        for row_name, row in table.rows.items()
    }


def _list_remarks(table_name: str, dataset: str, overrides: FlatConfig) -> list[str]:
    remarks = [f"Departure: {line}" for line in TABLES[table_name].paper.departures]
    remarks += [f"Departure: {k} is {v}." for k, v in overrides.items() if k != "data.source"]
    if "data.source" in overrides:
        remarks.append(f"The data given stands for {dataset}.")
    if table_name in published.OTHER_SYSTEMS:
        remarks.append(f"Published only (error, %): {published.OTHER_SYSTEMS[table_name]}.")
    return remarks


def _log_time_estimate(table_name: str, run_seconds: Sequence[float]) -> None:
    log.info(
        "%s: %d runs, an estimated %s on two CPU cores. Lower train.budget to shorten it.",
        table_name,
        len(run_seconds),
        format_duration(sum(run_seconds)),
    )


def compare_paper(
    name: str,
    overrides: FlatConfig,
    vary: VariedValues,
    seeds: int | Iterable[int],
    **options: ConfigValue,
) -> Comparison:
    """Logs a table's time estimate and its departures from the paper, and runs it.

    Args:
        name: A key of `TABLES`, such as `diaz:3`, or one data set of it, such as `diaz:3:mnist`.
        overrides: Values by dotted key, for every run.
        vary: Varied keys, in addition to or in place of the table's.
        seeds: The seeds, or their count.
        **options: Keyword arguments of `compare`.

    Returns:
        The comparison, with the published figures as additional columns.
    """
    table_name, datasets = _select_datasets(name, overrides.get("data.source"))
    table = TABLES[table_name]
    vary = {**{k: v for k, v in table.vary.items() if k not in overrides}, **vary}
    configs: dict[str, ConfigDict] = {}
    run_seconds = []
    for dataset in datasets:
        dataset_configs = _build_configs(table, dataset, overrides)
        configs |= dataset_configs
        for run in expand_grid(dataset_configs, vary, seeds):
            run_seconds.append(estimate_seconds(run.config, _DATASET_SIZES[dataset].num_images))
    _log_time_estimate(table_name, run_seconds)
    remarks = _list_remarks(table_name, datasets[0], overrides)
    for remark in remarks:
        log.info("%s", remark)
    get_figures = _get_bank_figures if table.paper is _BANK else _get_diaz_figures
    get_published = functools.partial(get_figures, table_name)
    return compare(configs, vary, seeds, get_published=get_published, remarks=remarks, **options)
