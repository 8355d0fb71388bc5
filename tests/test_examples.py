import numpy as np
from helpers import (
    ROOT,
    make_small_flags,
    make_stripes,
    read_csv_rows,
    read_result_json,
)

BANK = {"train__epochs": 60.0}


def test_own_loss(run_cli, npz_path, tmp_path):
    run_cli(
        "train",
        npz_path,
        f"--config={ROOT}/examples/own_loss.py",
        f"--workdir={tmp_path}",
        *make_small_flags(),
    )
    assert float(read_csv_rows(tmp_path / "rounds.csv")[0]["loss_pool_entropy"]) > 0


def test_own_temporal_ensembling_reads_its_user_key(run_cli, npz_path, tmp_path):
    def get_loss(momentum):
        workdir = tmp_path / str(momentum)
        config = f"--config={ROOT}/examples/own_temporal_ensembling.py"
        flags = make_small_flags(user__momentum=momentum, train__steps=12)
        run_cli("train", npz_path, config, f"--workdir={workdir}", *flags)
        return float(read_csv_rows(workdir / "rounds.csv")[-1]["loss_ensembling"])

    assert 0 < get_loss(0.0) != get_loss(0.9)


def test_own_module_trains_and_loads_only_with_its_config(
    run_cli, get_cli_error, npz_path, tmp_path
):
    config = f"--config={ROOT}/examples/own_module.py"
    run_cli("train", npz_path, config, f"--workdir={tmp_path}", *make_small_flags(**BANK))
    assert read_result_json(tmp_path)["test_accuracy"] > 0.9
    assert "--config" in get_cli_error("predict", tmp_path, npz_path)
    np.savez(
        tmp_path / "unclear.npz", x_train=make_stripes(60)[0] // 2 + make_stripes(61)[0][1:] // 2
    )
    plain, sampled = (
        run_cli("predict", tmp_path, tmp_path / "unclear.npz", config, *more)[0]
        for more in ([], ["--passes=5"])
    )
    assert len(plain.splitlines()) == len(sampled.splitlines()) == 61
    assert plain != sampled
