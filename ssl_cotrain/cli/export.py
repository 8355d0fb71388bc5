"""Write a finished run's labels, images, embeddings or model for other tools."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("workdir", metavar="WORKDIR")
    parser.add_argument(
        "--format", required=True, help="csv, imagefolder, embeddings, onnx or label-studio"
    )
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="a file, or a directory for imagefolder"
    )
    parser.add_argument("--config", help="the config that defines your own Flax module")


def run_command(args: argparse.Namespace) -> None:
    """Writes the export."""
    from ssl_cotrain.pipeline.export import export

    export(args.workdir, args.format, args.out, config=args.config)
