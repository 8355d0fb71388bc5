import os
import subprocess
import time

import pytest
from helpers import ROOT, make_small_config, make_small_flags, read_csv_rows, read_result_json

from ssl_cotrain.comparison import slurm

JOB_TIMEOUT_SECONDS = 240


@pytest.fixture
def write_stub(tmp_path, monkeypatch):
    """Returns a function that puts a shell script on the PATH. Slurm's commands start as stubs."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def write_script(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    for name in ("srun", "scontrol", "squeue"):
        write_script(name, "")
    # Job ids count from 1.
    log = tmp_path / "submitted"
    write_script("sbatch", f'cat "$1" >> {log}; echo Submitted batch job $(grep -c "^#!" {log})')
    return write_script


@pytest.fixture
def compare_command(npz_path, tmp_path, write_stub):
    flags = ["--configs=default", "--launcher=slurm", f"--workdir={tmp_path}/grid"]
    return ["compare", npz_path, *flags, *make_small_flags()]


def test_dry_run_prints_the_script_that_is_then_submitted(run_cli, compare_command, tmp_path):
    command = [*compare_command, "--seeds=2", "--slurm.partition=p", "--slurm.gpus=2"]
    command += ["--slurm.time=0", "--slurm.mail-type=END", "--slurm.exclusive"]
    command += ["--slurm.job-name=mine", "--slurm.setup=module load cuda"]
    output = run_cli(*command, "--dry-run")[0]
    assert not (tmp_path / "grid").exists()
    run_cli(*command)
    script = (tmp_path / "submitted").read_text()
    assert script in output
    options = "array=0-1", "partition=p", "gpus-per-node=2", "time=0\n", "mail-type=END"
    for option in (*options, "exclusive\n", "job-name"):
        assert script.count(f"#SBATCH --{option}") == 1
    assert "job-name=mine" in script
    assert script.index("\nmodule load cuda\n") < script.index("\nsrun ")


def test_only_a_job_that_has_ended_is_submitted_again(run_cli, compare_command, write_stub):
    assert "submitted as job 1_1" in run_cli(*compare_command, "--seeds=2")[0]
    write_stub("squeue", "echo 1_0")
    first, second = run_cli(*compare_command, "--seeds=2", status=1)[0].splitlines()
    assert first.endswith("queued or running as job 1_0")
    assert "job 1_1 ended with no result" in second
    assert second.endswith("submitted as job 2")


def test_grid_above_max_array_size_is_split(run_cli, compare_command, write_stub, tmp_path):
    write_stub("scontrol", "echo 'MaxArraySize            = 2'")
    run_cli(*compare_command, "--seeds=4", "--slurm.parallel=2")
    statuses = [row["status"] for row in read_csv_rows(tmp_path / "grid" / "runs.csv")]
    assert [status.split()[-1] for status in statuses] == ["1_0", "1_1", "2_0", "2_1"]
    assert (tmp_path / "submitted").read_text().count("--array=0-1%1\n") == 2


def test_queued_training_is_not_submitted_again(npz_path, tmp_path, write_stub):
    arguments = make_small_config(source=npz_path), tmp_path / "run", None, "run"
    assert "#SBATCH" in slurm.submit_training(*arguments, settings={}, dry_run=True)
    assert not (tmp_path / "run").exists()
    assert "Submitted" in slurm.submit_training(*arguments, settings={})
    write_stub("squeue", "echo 1")
    assert "queued or running as job 1" in slurm.submit_training(*arguments, settings={})


def test_submitted_training_warm_starts_with_a_users_criterion(npz_path, trained_workdir, tmp_path):
    (tmp_path / "own.py").write_text(
        "def score(evidence):\n    return evidence.plain.argmax(-1), evidence.plain.max(-1)\n"
    )
    config = make_small_config(source=npz_path, select__criterion=f"{tmp_path}/own.py:score")
    arguments = config, tmp_path / "run", trained_workdir, "run"
    settings = {"cluster": "local", "time": 0}
    slurm.submit_training(*arguments, settings=settings)
    deadline = time.monotonic() + JOB_TIMEOUT_SECONDS
    while not list(tmp_path.glob("run/slurm/*_result.pkl")) and time.monotonic() < deadline:
        time.sleep(0.5)
    assert read_result_json(tmp_path / "run")["test_accuracy"] > 0.9
    assert "Test accuracy" in slurm.submit_training(*arguments, settings=settings)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("local.sh 0,1 train x", "0,1 train x"),
        ("slurm.sh gpu --seeds=3", "compare --launcher=slurm --slurm.partition=gpu --seeds=3"),
        ("slurm.sh gpu train x", "train --launcher=slurm --slurm.partition=gpu x"),
        ("hosts.sh h:1 2 0 train x", "train x --distributed=h:1,2,0"),
        ("tpu_vm.sh t z /mnt train x", "-m ssl_cotrain train x --distributed"),
    ],
)
def test_launch_script_builds_its_command(write_stub, command_line, expected):
    for name in ("ssl-cotrain", "gcloud"):
        write_stub(name, "echo $CUDA_VISIBLE_DEVICES $*")
    script, *arguments = command_line.split()
    assert expected in subprocess.check_output([ROOT / "launch" / script, *arguments], text=True)
