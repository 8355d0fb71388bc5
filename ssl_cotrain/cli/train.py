"""Train a classifier and label the pool. Repeat the command to resume."""

import argparse

from ssl_cotrain.cli import arguments
from ssl_cotrain.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser)
    arguments.add_config_argument(parser)
    arguments.add_distributed_argument(parser)
    arguments.add_launcher_argument(parser)
    parser.add_argument("--workdir", metavar="DIR", help="by default a new directory under runs/")
    parser.add_argument(
        "--from", dest="start_from", metavar="WORKDIR", help="a finished run to warm-start from"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print how the data is read and a time estimate, or the sbatch script, and write no workdir",
    )


def run_command(args: argparse.Namespace) -> None:
    config = arguments.load_config(args)  # First, so that a mistyped key does not wait for JAX.
    from ssl_cotrain.configuration.loader import make_config_slug
    from ssl_cotrain.pipeline.train import describe_run, train
    from ssl_cotrain.pipeline.warm_start import build_warm_start_config

    if args.start_from:
        config = build_warm_start_config(
            args.start_from, config if args.config else None, arguments.parse_overrides(args)
        )
    name = make_config_slug(args.config or "default")
    if args.launcher == "slurm":
        from ssl_cotrain.comparison.slurm import submit_training

        print(
            submit_training(
                config,
                args.workdir,
                args.start_from,
                name,
                settings=args.slurm_flags,
                dry_run=args.dry_run,
            )
        )
    elif args.slurm_flags:
        raise UserError("--slurm.KEY requires --launcher=slurm.")
    elif args.dry_run:
        print(describe_run(config, args.start_from))
    else:
        print(train(config, args.workdir, args.start_from, name))
