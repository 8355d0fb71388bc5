"""Estimate how many labels are correct, from a filled-in review.csv."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR")
    parser.add_argument("review", metavar="FILE.csv")
    parser.add_argument(
        "--predictions", metavar="FILE", help="predict's output, if the sample is of that"
    )
    parser.add_argument(
        "--precision",
        type=float,
        metavar="P",
        help="certify a confidence above which this fraction of the labels is correct, such as 0.95",
    )


def run_command(args: argparse.Namespace) -> None:
    from ssl_cotrain.pipeline.audit import audit
    from ssl_cotrain.reporting.audit_summary import format_audit

    print(format_audit(audit(args.workdir, args.review, args.predictions, args.precision)))
