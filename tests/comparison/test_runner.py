import pytest
from helpers import make_small_config, make_small_flags, read_csv_rows, read_directory

import ssl_cotrain
from ssl_cotrain.comparison.outputs import write_outputs


def test_grid_equals_separate_runs_and_extends_past_a_failed_run(
    run_cli, npz_path, trained_workdir, tmp_path
):
    command = [
        "compare",
        npz_path,
        "--configs=default",
        f"--workdir={tmp_path}",
        *make_small_flags(),
    ]
    run_cli(*command, "--vary=train.learning_rate=None")
    (first,) = (tmp_path / row["workdir"] for row in read_csv_rows(tmp_path / "runs.csv"))
    assert (first / "model.safetensors").read_bytes() == (
        trained_workdir / "model.safetensors"
    ).read_bytes()

    before = read_directory(first)
    out, err = run_cli(*command, "--vary=train.learning_rate=None,1e30,0.01", "--seeds=2", status=1)
    assert "failed" in out
    assert err.count("Workdir:") == 5
    assert read_directory(first) == before
    cells = read_csv_rows(tmp_path / "summary.csv")
    assert [cell["seeds"] for cell in cells] == ["2", "0", "2"]
    assert cells[2]["difference_low"]
    assert r"train.learning\_rate" in (tmp_path / "summary.tex").read_text()
    assert (
        "Training"
        not in run_cli(*command, "--vary=train.learning_rate=None,0.01", "--seeds=0,1")[1]
    )


def test_summary_names_differing_conditions_and_uses_the_validation_split(npz_path, tmp_path):
    configs = {
        "=a": make_small_config(source=npz_path, data__validation=3),
        "b": make_small_config(source=npz_path, data__validation=3, train__steps=30),
    }
    comparison = ssl_cotrain.compare(configs, workdir=tmp_path)
    assert [(row["steps"], row["split"]) for row in comparison.summary] == [
        (60, "validation"),
        (30, "validation"),
    ]
    assert "labels" not in comparison.summary[0]
    assert "validation error" in str(comparison)
    assert read_csv_rows(tmp_path / "summary.csv")[0]["config"] == "'=a"


def test_varied_numbers_keep_their_type_and_precision(npz_path, tmp_path):
    vary = {"train.learning_rate": [None, 0.0123456789], "data.validation": [3]}
    config = make_small_config(source=npz_path)
    comparison = ssl_cotrain.compare({"a": config}, vary, workdir=tmp_path, dry_run=True)
    for rows in (comparison.runs, comparison.summary):
        assert [[row[key] for key in vary] for row in rows] == [[None, 3], [0.0123456789, 3]]
    write_outputs(comparison)
    assert read_csv_rows(tmp_path / "summary.csv")[1]["train.learning_rate"] == "0.0123456789"


def test_key_that_changed_no_result_is_reported(npz_path, tmp_path):
    config = make_small_config(source=npz_path)
    comparison = ssl_cotrain.compare(
        {"a": config}, {"train.fused_steps": [None, 1]}, workdir=tmp_path
    )
    assert "every value of train.fused_steps gave identical results" in str(comparison)


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("--configs=default --vary=train.bugdet=1,2", "train.budget"),
        ("--configs=default --vary=select.criterion=ups,upz", "'ups'"),
        ("--configs=default --vary=train.budget", "no values"),
        ("--configs=default --seeds=100000", "limit"),
        ("--configs=default --seeds=1,1", "twice"),
        ("--configs=default nowhere.npz", "nowhere.npz"),
        ("--configs=default --launcher=slurm --slurm.partiton=a", "partition"),
        ("--paper=bank:9", "Unknown table"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(
    get_cli_error, tmp_path, command_line, cause
):
    assert cause in get_cli_error("compare", f"--workdir={tmp_path}", *command_line.split())
    assert not list(tmp_path.glob("*/"))
