"""Label images with a finished run's model."""

import argparse
import os
import sys
from pathlib import Path

from ssl_cotrain.errors import UserError

_COMMAND = "predict"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("workdir", metavar="WORKDIR")
    parser.add_argument(
        "images", nargs="+", metavar="IMAGES", help="image files, directories or an .npz file"
    )
    parser.add_argument("--out", metavar="FILE", help="a CSV file, in place of standard output")
    parser.add_argument(
        "--top-k", type=int, default=1, metavar="K", help="list the K most probable classes"
    )
    parser.add_argument("--config", help="the config that defines your own Flax module")
    parser.add_argument("--passes", type=int, metavar="N", help="average N MC-dropout passes")
    parser.add_argument("--review", metavar="FILE", help="also write a sample to check by hand")


def _check_output_paths(out: str | None, review: str | None) -> None:
    from ssl_cotrain.storage.outputs import check_output_path

    if review and Path(review).exists():
        raise UserError(f"{review} exists, and may have been filled in. Choose another name.")
    if out and review and os.path.realpath(out) == os.path.realpath(review):
        raise UserError(f"--out and --review must be different files, but both are {out}.")
    if out:
        check_output_path(Path(out), _COMMAND)


def run_command(args: argparse.Namespace) -> None:
    """Writes one row for each image, and a random sample of them if `--review` is given."""
    from ssl_cotrain.evaluation.review_table import write_review_sample
    from ssl_cotrain.pipeline.stored_model import load
    from ssl_cotrain.storage.atomic import write_output
    from ssl_cotrain.storage.csv_table import format_csv
    from ssl_cotrain.storage.outputs import record_output

    if args.top_k < 1:
        raise UserError(f"--top-k must be at least 1, got {args.top_k}.")
    _check_output_paths(args.out, args.review)
    model = load(args.workdir, args.config, args.passes)
    predictions = model.label(args.images, top_k=args.top_k)
    _check_output_paths(args.out, args.review)  # Labelling may have taken minutes.
    columns = predictions.to_dict()
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    text = format_csv(tuple(columns), rows)
    if args.out:
        write_output(Path(args.out), text)
        record_output(Path(args.out), _COMMAND)
    else:
        sys.stdout.write(text)
    if args.review:
        sample_size, seed = model.config.predict.review, model.config.seed
        write_review_sample(
            Path(args.review), predictions.ids, predictions.labels, sample_size, seed
        )
