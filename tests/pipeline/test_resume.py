"""Kills, signals, corrupt files and concurrent processes lose no work."""

import errno
import itertools
import os
import shutil
import signal
import time

import pytest
from helpers import (
    make_small_config,
    make_small_flags,
    read_directory,
    read_result_json,
    start_cli,
)

from ssl_cotrain.builders import auto_config
from ssl_cotrain.pipeline import train
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.storage import workdir
from ssl_cotrain.training import trainer


def assert_same_files(actual_workdir, expected_workdir):
    for name in workdir.DETERMINISTIC_FILES:
        assert (actual_workdir / name).read_bytes() == (expected_workdir / name).read_bytes(), name


class Killed(BaseException):
    pass


def call_after_checkpoint(monkeypatch, number, action):
    """Checkpoints after every step, and calls `action` after the save of that number."""
    save_counter, save = itertools.count(), trainer.save_arrays

    def save_and_count(*arguments):
        save(*arguments)
        if next(save_counter) == number:
            action()

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "save_arrays", save_and_count)


def raise_killed():
    raise Killed


@pytest.fixture
def command(npz_path, tmp_path):
    return ["train", npz_path, f"--workdir={tmp_path}", *make_small_flags()]


# Within a round, at its last step, after it, and after the last round.
@pytest.mark.parametrize(("save", "step"), [(7, 7), (20, 20), (21, 20), (65, 60)])
def test_resumed_run_equals_an_uninterrupted_run(
    run_cli, command, trained_workdir, tmp_path, monkeypatch, save, step
):
    call_after_checkpoint(monkeypatch, save, raise_killed)
    with pytest.raises(Killed):
        run_cli(*command)
    monkeypatch.undo()
    _, err = run_cli(*command)
    assert f"from step {step}" in err
    assert read_result_json(tmp_path)["resumed_from_step"] == step
    assert_same_files(tmp_path, trained_workdir)


def test_resume_on_other_hardware_keeps_the_stored_scale(
    run_cli, command, trained_workdir, tmp_path, monkeypatch
):
    call_after_checkpoint(monkeypatch, 7, raise_killed)
    with pytest.raises(Killed):
        run_cli(*command)
    monkeypatch.undo()
    monkeypatch.setattr(auto_config, "_is_large", lambda *_: True)
    run_cli(*command)
    assert_same_files(tmp_path, trained_workdir)


def test_scale_is_chosen_by_the_training_node_not_the_login_node(
    run_cli, command, npz_path, trained_workdir, tmp_path, monkeypatch
):
    monkeypatch.setattr(auto_config, "_is_large", lambda *_: True)
    train.initialize_workdir(plan_run(make_small_config("default", npz_path)), tmp_path)
    assert workdir.read_record(tmp_path)["config"]["train"]["scale"] == "large"
    monkeypatch.undo()
    run_cli(*command)
    assert workdir.read_record(tmp_path)["config"]["train"]["scale"] == "small"
    assert_same_files(tmp_path, trained_workdir)


@pytest.fixture
def default_sigint_handler():
    """A shell starts its background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
def test_sigint_writes_a_checkpoint(run_cli, command, trained_workdir, tmp_path, monkeypatch):
    call_after_checkpoint(
        monkeypatch, 3, lambda: (monkeypatch.undo(), signal.raise_signal(signal.SIGINT))
    )
    run_cli(*command, status=130)
    assert "from step 4" in run_cli(*command)[1]
    assert_same_files(tmp_path, trained_workdir)


def test_a_real_process_resumes_after_sigterm_and_sigkill(run_cli, npz_path, tmp_path):
    command = ["train", npz_path, *make_small_flags(train__steps=600, train__rounds=12)]
    run_cli(*command, f"--workdir={tmp_path}/whole")
    checkpoint = tmp_path / "broken" / "checkpoint.safetensors"
    for number in (signal.SIGTERM, signal.SIGKILL):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = start_cli(*command, f"--workdir={tmp_path}/broken")
        while process.poll() is None and before == (
            checkpoint.exists() and checkpoint.stat().st_mtime_ns
        ):
            time.sleep(0.005)
        process.send_signal(number)
        process.communicate()
        assert process.returncode == -number
    run_cli(*command, f"--workdir={tmp_path}/broken")
    assert read_result_json(tmp_path / "broken")["resumed_from_step"] >= 100
    assert_same_files(tmp_path / "whole", tmp_path / "broken")


def test_finished_run_is_printed_and_another_fingerprint_is_rejected(
    run_cli, get_cli_error, npz_path, trained_workdir
):
    before = read_directory(trained_workdir)
    moved = shutil.copy(npz_path, npz_path.with_name("moved.npz"))
    assert (
        "Test accuracy"
        in run_cli("train", moved, f"--workdir={trained_workdir}", *make_small_flags())[0]
    )
    assert "seed was 0 and is now 1" in get_cli_error(
        "train", npz_path, f"--workdir={trained_workdir}", *make_small_flags(seed=1)
    )
    assert "the data" in get_cli_error(
        "train", "digits", f"--workdir={trained_workdir}", *make_small_flags()
    )
    assert read_directory(trained_workdir) == before


def test_a_users_files_are_not_overwritten(get_cli_error, command, tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert "labels.csv" in get_cli_error(*command)
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_second_process_is_rejected(get_cli_error, command, tmp_path):
    with workdir.lock_directory(tmp_path):
        assert "Another process" in get_cli_error(*command)


def test_divergence_stops_every_attempt(run_cli, command, tmp_path):
    for _ in range(2):
        _, err = run_cli(*command, "--config.train.learning_rate=1e30", status=1)
        assert "at step" in err
        assert "learning_rate" in err
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_keeps_the_last_checkpoint(
    run_cli, get_cli_error, command, trained_workdir, tmp_path, monkeypatch, code
):
    def raise_os_error(_):
        raise OSError(code, os.strerror(code))

    call_after_checkpoint(monkeypatch, 5, lambda: monkeypatch.setattr(os, "fsync", raise_os_error))
    assert os.strerror(code) in get_cli_error(*command)
    monkeypatch.undo()
    assert "from step 5" in run_cli(*command)[1]
    assert_same_files(tmp_path, trained_workdir)


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-50], lambda data: data[:-1] + b"?", lambda data: b""]
)
def test_corrupt_model_and_checkpoint_are_named_in_the_error(
    get_cli_error, command, trained_workdir, tmp_path, corrupt
):
    shutil.copytree(trained_workdir, tmp_path, dirs_exist_ok=True)
    for name in ("model.safetensors", "checkpoint.safetensors"):
        (tmp_path / name).write_bytes(corrupt((trained_workdir / name).read_bytes()))
    assert "model.safetensors is corrupt" in get_cli_error("predict", tmp_path, command[1])
    (tmp_path / "result.json").unlink()
    assert "checkpoint.safetensors is corrupt" in get_cli_error(*command)
