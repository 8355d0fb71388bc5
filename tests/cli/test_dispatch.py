import importlib.metadata

import pytest

import ssl_cotrain


@pytest.mark.parametrize("flag", ["--workdir", "--config", "--test", "--classes", "--config.seed"])
def test_repeated_flag_is_rejected(get_cli_error, flag):
    assert f"{flag} is given more than once" in get_cli_error("train", f"{flag}=1", f"{flag}=2")


def test_version_is_the_installed_one():
    assert ssl_cotrain.__version__ == importlib.metadata.version("ssl_cotrain")
