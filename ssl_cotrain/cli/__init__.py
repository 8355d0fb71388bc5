"""The command line: one module for each command, with `add_arguments` and `run_command`.

Commands import the rest of the package inside functions, so `--help` does not wait for JAX.
"""

from ssl_cotrain.cli.dispatch import main

__all__ = ["main"]
