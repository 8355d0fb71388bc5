"""Parses the arguments, runs one command, and turns its errors into an exit status."""

import argparse
import logging
import re
import sys
from collections.abc import Sequence

from ssl_cotrain.cli import audit, compare, export, predict, prepare, review, train
from ssl_cotrain.errors import DivergedError, UserError

_COMMANDS = {
    "train": train,
    "predict": predict,
    "compare": compare,
    "prepare": prepare,
    "review": review,
    "audit": audit,
    "export": export,
}
_DOTTED_FLAG = re.compile(
    r"--(?P<group>config|slurm)\.(?P<key>[^=]*)(?:=(?P<value>.*))?", re.DOTALL
)
_EXIT_FAILURE, _EXIT_USER_ERROR, _EXIT_INTERRUPTED = 1, 2, 130


class _StoreOnce(argparse.Action):
    """Rejects a repeated flag, where argparse would silently drop all but the last."""

    _has_value = False

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self._has_value:
            raise UserError(f"{option_string} is given more than once.")
        self._has_value = True
        setattr(namespace, self.dest, values)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ssl-cotrain",
        description="Learn a classifier and pseudo-labels from a few labelled images and many unlabelled ones.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        subparser.register("action", None, _StoreOnce)
        module.add_arguments(subparser)
    return parser


def _extract_dotted_flags(arguments: Sequence[str]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Separates `--config.KEY=VALUE` and `--slurm.KEY=VALUE`, which argparse cannot declare.

    Returns:
        The other arguments, and for `config` and `slurm` the text of each key's value.
    """
    remaining: list[str] = []
    groups: dict[str, dict[str, str]] = {"config": {}, "slurm": {}}
    queue = list(arguments)
    while queue:
        argument = queue.pop(0)
        if not (match := _DOTTED_FLAG.fullmatch(argument)):
            remaining.append(argument)
            continue
        value = match["value"]
        if value is None:
            value = queue.pop(0) if queue and not queue[0].startswith("--") else "true"
        if match["key"] in groups[match["group"]]:
            raise UserError(f"--{match['group']}.{match['key']} is given more than once.")
        groups[match["group"]][match["key"]] = value
    return remaining, groups


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _build_parser()
    remaining, groups = _extract_dotted_flags(arguments)
    args = parser.parse_args(remaining)
    args.config_flags, args.slurm_flags = groups["config"], groups["slurm"]
    if args.config_flags and "data" not in args:
        parser.error(f"{args.command} takes no --config.KEY")
    if args.slurm_flags and "launcher" not in args:
        parser.error(f"{args.command} takes no --slurm.KEY")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. Returns the exit status: 2 for invalid input, 1 for a run that failed."""
    logger, handler = logging.getLogger("ssl_cotrain"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        args = _parse_arguments(sys.argv[1:] if argv is None else argv)
        if getattr(args, "distributed", None) is not None:
            from ssl_cotrain.pipeline.runtime import initialize_distributed

            initialize_distributed(args.distributed)
        return _COMMANDS[args.command].run_command(args) or 0
    except (UserError, DivergedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _EXIT_USER_ERROR if isinstance(error, UserError) else _EXIT_FAILURE
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to resume.", file=sys.stderr)
        return _EXIT_INTERRUPTED
    finally:
        logger.removeHandler(handler)
