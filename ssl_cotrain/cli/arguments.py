"""The arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares `DATA`, `--labels`, `--classes` and `--test`."""
    parser.epilog = "Any config key can be overridden as --config.KEY=VALUE, for example --config.train.budget=0.1."
    parser.add_argument(
        "data", nargs="?", metavar="DATA", help="a directory, an .npz file, tfds:NAME or digits"
    )
    parser.add_argument(
        "--labels",
        action="append",
        metavar="FILE",
        help="a table of files and labels; repeat it for several",
    )
    parser.add_argument(
        "--classes",
        metavar="A,B,...|FILE.txt",
        help="the complete list of classes; with no labels, training starts from these names",
    )
    parser.add_argument("--test", metavar="DATA", help="a test set")


def add_config_argument(parser: argparse.ArgumentParser) -> None:
    """Declares `--config`."""
    parser.add_argument("--config", help="a shipped name or FILE.py, with an optional :argument")


def add_distributed_argument(parser: argparse.ArgumentParser) -> None:
    """Declares `--distributed`."""
    parser.add_argument(
        "--distributed",
        nargs="?",
        const="",
        metavar="HOST:PORT,HOSTS,RANK",
        help="join the other hosts; Slurm and TPU VMs need no value",
    )


def add_launcher_argument(parser: argparse.ArgumentParser) -> None:
    """Declares `--launcher`."""
    parser.add_argument(
        "--launcher",
        default="local",
        choices=("local", "slurm"),
        help="slurm takes --slurm.partition, .account, .gpus, .time, .mem and any sbatch option",
    )


def parse_overrides(args: argparse.Namespace) -> dict[str, object]:
    """Returns the config values that the flags set, by dotted key."""
    from ssl_cotrain.configuration.loader import parse_value

    data_values = {"data.source": args.data, "data.test": args.test}
    if args.labels:
        data_values["data.labels"] = tuple(args.labels) if len(args.labels) > 1 else args.labels[0]
    if args.classes is not None:
        data_values["data.classes"] = tuple(name.strip() for name in args.classes.split(","))
    overrides = {key: parse_value(key, text) for key, text in args.config_flags.items()}
    return overrides | {key: value for key, value in data_values.items() if value is not None}


def load_config(args: argparse.Namespace) -> "ConfigDict":
    """Returns the config that `--config` names, with the other flags applied."""
    from ssl_cotrain.configuration.loader import get_config, override_config

    return override_config(get_config(args.config or "default"), parse_overrides(args))
