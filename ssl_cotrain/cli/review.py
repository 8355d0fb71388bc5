"""Check labels in a browser, and retrain with the answers."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR")
    parser.add_argument(
        "--port", type=int, default=0, metavar="N", help="on 127.0.0.1; by default a free one"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's URL")
    parser.add_argument("--config", help="for Retrain, if the run was trained with your own code")


def run_command(args: argparse.Namespace) -> None:
    from ssl_cotrain.review.server import serve_workdir

    serve_workdir(
        Path(args.workdir), port=args.port, open_browser=not args.no_browser, config=args.config
    )
