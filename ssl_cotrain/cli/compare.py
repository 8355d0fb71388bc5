"""Run configs × varied keys × seeds, and summarise them."""

import argparse
import re

from ssl_cotrain.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser)
    arguments.add_distributed_argument(parser)
    grid = parser.add_mutually_exclusive_group(required=True)
    grid.add_argument("--configs", metavar="A,B,...", help="the first is the reference")
    grid.add_argument(
        "--paper", metavar="TABLE", help="bank:1 to bank:5, bank:80, or diaz:2 to diaz:4"
    )
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=a,b,c")
    parser.add_argument(
        "--seeds", default="1", metavar="N|a,b,c", help="a count (1 by default), or a list"
    )
    parser.add_argument(
        "--quick", action="store_true", help="train once for each seed, then score each criterion"
    )
    arguments.add_launcher_argument(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="print what would be run, and any sbatch script"
    )
    parser.add_argument("--workdir", required=True, metavar="DIR")


def _split_items(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    return [item.strip() for item in re.split(r",(?![^(\[]*[)\]])", text) if item.strip()]


def run_command(args: argparse.Namespace) -> int:
    from ssl_cotrain.configuration.loader import get_config, parse_value

    overrides = arguments.parse_overrides(args)
    vary: dict[str, list[object]] = {}
    for key, _, values in (flag.removeprefix("config.").partition("=") for flag in args.vary):
        vary.setdefault(key, []).extend(parse_value(key, item) for item in _split_items(values))
    numbers = [parse_value("seed", item) for item in _split_items(args.seeds)]
    seeds = numbers[0] if len(numbers) == 1 and "," not in args.seeds else numbers
    names = _split_items(args.configs or "")
    configs = {name: get_config(name, overrides) for name in names}
    options = {name: getattr(args, name) for name in ("workdir", "quick", "launcher", "dry_run")}
    from ssl_cotrain.comparison.papers import compare_paper
    from ssl_cotrain.comparison.runner import compare

    if args.paper:
        comparison = compare_paper(
            args.paper, overrides, vary, seeds, slurm=args.slurm_flags, **options
        )
    else:
        comparison = compare(configs, vary, seeds, slurm=args.slurm_flags, **options)
    print(comparison)
    return int(bool(comparison.failed))
