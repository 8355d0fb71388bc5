"""Fill the cache, for machines without a network."""

import argparse

from ssl_cotrain.cli import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser)
    arguments.add_config_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    config = arguments.load_config(args)
    from ssl_cotrain.pipeline.run_plan import plan_run
    from ssl_cotrain.pipeline.train import fill_cache
    from ssl_cotrain.storage import cache

    fill_cache(plan_run(config))
    print(f"Prepared in {cache.get_cache_directory()}")
