import os
import subprocess
import sys

import pytest

from ssl_cotrain.xla_flags import set_xla_flags


@pytest.mark.parametrize("flags", ["", "--xla_force_host_platform_device_count=4"])
def test_xla_options_are_added_once_to_the_users_flags(monkeypatch, flags):
    monkeypatch.setenv("XLA_FLAGS", flags)
    set_xla_flags()
    set_xla_flags()
    *kept, added = os.environ["XLA_FLAGS"].split()
    assert kept == flags.split()
    name, _, options = added.partition("=")
    assert name == "--xla_backend_extra_options"
    # XLA passes any other key to LLVM, which aborts if it does not know it.
    assert all(option.startswith("xla_cpu_") for option in options.split(","))


@pytest.mark.parametrize("flags", ["--xla_backend_extra_options=", "flags.txt"])
def test_users_own_xla_options_are_left_unchanged(monkeypatch, flags):
    monkeypatch.setenv("XLA_FLAGS", flags)
    set_xla_flags()
    assert os.environ["XLA_FLAGS"] == flags


def test_import_sets_the_options_before_a_script_can_use_a_device():
    code = "import os, ssl_cotrain; print(os.environ['XLA_FLAGS'])"
    environment = os.environ | {"XLA_FLAGS": ""}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.startswith("--xla_backend_extra_options=")
