"""More devices and more hosts give the result of one device."""

import socket
from pathlib import Path

import numpy as np
import pytest
from helpers import make_small_flags, read_result_json, read_weights, start_cli, wait_for_success

# Neither batch size is a multiple of four.
SHORT = [
    f"--config={Path(__file__).parent / 'stateful_config.py'}",
    *make_small_flags(
        train__steps=6,
        train__batch=10,
        train__pool_batch=7,
        train__optimizer="sgd",
        model__dropout=0.2,
    ),
]


@pytest.fixture
def assert_like_one_device(run_cli, npz_path, tmp_path):
    def compare_weights(workdir, devices):
        run_cli("train", npz_path, f"--workdir={tmp_path}/one", *SHORT)
        assert read_result_json(workdir)["devices"] == devices
        for name, expected in read_weights(tmp_path / "one").items():
            np.testing.assert_allclose(
                read_weights(workdir)[name], expected, atol=1e-5, err_msg=name
            )

    return compare_weights


def test_four_devices(npz_path, tmp_path, assert_like_one_device):
    wait_for_success(
        start_cli(
            "train",
            npz_path,
            f"--workdir={tmp_path}/four",
            *SHORT,
            XLA_FLAGS="--xla_force_host_platform_device_count=4",
        )
    )
    assert_like_one_device(tmp_path / "four", 4)


def test_two_hosts(npz_path, tmp_path, assert_like_one_device):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # The second host is given a workdir of its own, to show that it writes nothing.
    hosts = [
        start_cli(
            "train",
            npz_path,
            f"--workdir={tmp_path}/host{rank}",
            f"--distributed={address},2,{rank}",
            *SHORT,
        )
        for rank in (0, 1)
    ]
    try:
        for host in hosts:
            wait_for_success(host)
    finally:
        for host in hosts:
            host.kill()
    assert not (tmp_path / "host1").exists()
    assert_like_one_device(tmp_path / "host0", 2)
