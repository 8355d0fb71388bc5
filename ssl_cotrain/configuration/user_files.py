"""Executes config files and the files that `FILE.py:name` refers to."""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from ssl_cotrain.errors import UserError, make_unknown_name_error

_MODULE_PREFIX = "_ssl_cotrain_"


@contextlib.contextmanager
def report_errors_by_line(path: Path) -> Iterator[None]:
    """Turns an exception into a `UserError` that names the last line of `path` in its traceback."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        location = f"{path}, line {lines[-1]}" if lines else path
        message = " ".join(str(error).split())
        raise UserError(f"{location}: {type(error).__name__}: {message}") from error


def list_user_files() -> list[str]:
    """Returns the paths that `execute_file` has executed in this process."""
    modules = (module for name, module in sys.modules.items() if name.startswith(_MODULE_PREFIX))
    return [str(module.__file__) for module in modules]


def execute_file(path: Path) -> ModuleType:
    """Executes a Python file as a new module, which can import the files beside it."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    full_path = path.resolve()
    module = ModuleType(_MODULE_PREFIX + re.sub(r"[^0-9A-Za-z]", "_", str(full_path)))
    module.__file__ = str(full_path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    if str(full_path.parent) not in sys.path:
        sys.path.append(str(full_path.parent))
    # Not `import`, whose bytecode cache can miss an edit made within the same second.
    with report_errors_by_line(path):
        exec(compile(full_path.read_bytes(), str(full_path), "exec"), vars(module))
    return module


def load_object(reference: str) -> object:
    """Returns the object that `FILE.py:name` refers to."""
    file, _, name = reference.rpartition(":")
    members = vars(execute_file(Path(file).expanduser()))
    if name not in members:
        public_names = (member for member in members if not member.startswith("_"))
        raise make_unknown_name_error(f"name in {file}:", name, public_names)
    return members[name]
