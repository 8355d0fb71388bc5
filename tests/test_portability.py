"""What Windows and macOS lack, simulated on Linux."""

import collections
import subprocess
import sys

from helpers import ROOT

PACKAGE_FILES = [
    path for path in (ROOT / "ssl_cotrain").rglob("*") if "__pycache__" not in path.parts
]
IMPORT_WITHOUT_POSIX = """
import importlib, pkgutil, signal, sys
sys.modules |= dict.fromkeys(["array_record", "resource", "submitit"])
del signal.SIGUSR2, signal.SIGKILL
import ssl_cotrain
for module in pkgutil.walk_packages(ssl_cotrain.__path__, "ssl_cotrain."):
    if not module.name.endswith(("__main__", "export_onnx")):
        importlib.import_module(module.name)
with ssl_cotrain.training.preemption.DeferredTermination():
    pass
"""


def test_package_has_no_symbolic_link():
    assert [path for path in PACKAGE_FILES if path.is_symlink()] == []


def test_no_two_package_files_differ_only_in_case():
    counts = collections.Counter(str(path).lower() for path in PACKAGE_FILES)
    assert max(counts.values()) == 1


def test_every_module_imports_without_posix_signals_or_linux_only_packages():
    subprocess.run([sys.executable, "-c", IMPORT_WITHOUT_POSIX], check=True)
