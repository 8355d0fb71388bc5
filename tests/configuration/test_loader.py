"""An invalid config or flag is rejected by name."""

import json
import subprocess
import sys

import pytest
from helpers import make_small_flags

import ssl_cotrain


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--config=dsco", "'dssco'"),
        ("--config=dssco:cifar", "'cifar10'"),
        ("--config=missing.py", "missing.py does not exist"),
        ("--config.train.budgte=1", "'train.budget'"),
        ("--config.budget=1", "'train.budget'"),
        ("--config.train.budget=lots", "train.budget must be a number"),
        ("--config.train.budget=0", "above 0"),
        ("--config.train.budget=nan", "train.budget"),
        ("--config.seed=1.5", "an integer"),
        ("--config.data.balanced=2", "true or false"),
        ("--config.select.criterion=credible", "'credible_interval'"),
        ("--config.model.backbone=cnm", "'cnn'"),
        ("--config.select.criterion=credible_interval", "no dropout"),
        ("--config.loss.beta=0.1", "model.views"),
        ("--config=supervised --config.select.criterion=freematch", "train.pool_batch"),
        ("--config.data.num_labels=9", "fewer than one for each"),
        ("--config.model.backbone=nobody/nothing", "from scratch"),
        ("nowhere.npz", "nowhere.npz does not exist"),
    ],
)
def test_invalid_argument_is_rejected_by_name(get_cli_error, tmp_path, arguments, cause):
    assert cause in get_cli_error("train", f"--workdir={tmp_path}", *arguments.split())


def test_rejected_config_leaves_the_workdir_free(run_cli, get_cli_error, npz_path, tmp_path):
    command = ["train", npz_path, f"--workdir={tmp_path}", *make_small_flags()]
    get_cli_error(*command, "--config.select.criterion=credible_interval")
    run_cli(*command)


def test_flag_overrides_the_file_and_an_error_names_its_line(
    run_cli, get_cli_error, npz_path, tmp_path
):
    file = tmp_path / "mine.py"
    file.write_text(
        "import ssl_cotrain\ndef get_config(seed):\n  c = ssl_cotrain.get_config()\n  c.seed = int(seed)\n  c.train.steps = 9\n  return c"
    )
    run_cli(
        "train", npz_path, f"--config={file}:7", f"--workdir={tmp_path}/run", *make_small_flags()
    )
    config = json.loads((tmp_path / "run" / "config.json").read_text())["config"]
    assert (config["seed"], config["train"]["steps"]) == (7, 60)
    assert "mine.py, line 4" in get_cli_error("train", f"--config={file}:x")


def test_a_config_is_locked():
    with pytest.raises(AttributeError, match="budget"):
        ssl_cotrain.get_config().train.budgte = 1


def test_a_mistyped_key_does_not_wait_for_jax():
    code = "import sys; from ssl_cotrain.cli import main; print(main(['train', '--config.sead=1']), 'jax' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "2 False\n"
    )
