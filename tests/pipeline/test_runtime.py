import importlib.util
import os
import signal
import socket
import subprocess
import sys

import jax
import pytest
from helpers import start_cli

from ssl_cotrain.pipeline import runtime


@pytest.mark.parametrize("extra", ["cuda", "tpu"])
def test_missing_accelerator_names_its_extra(extra):
    if importlib.util.find_spec("jax_plugins") or importlib.util.find_spec("libtpu"):
        pytest.skip("an accelerator's extra is installed")
    process = start_cli("prepare", JAX_PLATFORMS=extra)
    assert f"`{extra}` extra" in process.communicate()[0]
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_NTASKS": "2"}, []),
        ({"SLURM_NTASKS": "8"}, None),
        ({"SLURM_NTASKS": "8", "SLURM_GPUS_PER_TASK": "1"}, []),
        ({"SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_srun_task_with_gpus_of_its_own_uses_them_all(monkeypatch, environment, expected):
    for name, value in {"SLURM_STEP_NUM_NODES": "2", **environment}.items():
        monkeypatch.setenv(name, value)
    arguments = {}
    monkeypatch.setattr(jax.distributed, "initialize", arguments.update)
    runtime.initialize_distributed()
    assert arguments["local_device_ids"] == expected


def test_distributed_process_keeps_its_gpus_and_stops_on_sigterm():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    script = f"""
import jax, signal
from ssl_cotrain.pipeline.runtime import initialize_distributed
initialize_distributed("{address},1,0")
print(jax.config.values["jax_cuda_visible_devices"], flush=True)
signal.raise_signal(signal.SIGTERM)
"""
    environment = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_STEP_NUM_NODES"), "1"),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), "0"),
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (process.stdout.strip(), process.returncode) == ("all", -signal.SIGTERM), process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
@pytest.mark.parametrize(("limit", "expected_calls"), [(0, 1), (10**9, 0)])
def test_compiled_programs_are_released_only_above_the_limit(monkeypatch, limit, expected_calls):
    calls = []
    monkeypatch.setattr(runtime.jax, "clear_caches", lambda: calls.append(None))
    monkeypatch.setattr(runtime, "_MAX_MEMORY_MAPS", limit)
    runtime.release_compiled_programs()
    assert len(calls) == expected_calls
