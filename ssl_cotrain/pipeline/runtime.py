"""Process-wide settings, applied once before the first network runs."""

import ctypes
import functools
import gc
import logging
import os
import platform
import re
from pathlib import Path

import jax

from ssl_cotrain.errors import UserError
from ssl_cotrain.storage import cache

log = logging.getLogger(__name__)

_MEMORY_MAPS_FILE = Path("/proc/self/maps")
_MAX_MEMORY_MAPS = 30_000
_DEVICE_FILES = {"cuda": "/dev/nvidiactl", "tpu": "/dev/accel0"}  # By the extra that serves each.
_MAX_COMPILATION_CACHE_BYTES = 2**30
_MIN_CACHED_COMPILE_SECONDS = 0.1
# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 2**29, -3: 2**28, -8: 1}


def check_accelerator() -> None:
    """Names the extra to install where an accelerator is requested, or present but unused."""
    requested_platforms = jax.config.values["jax_platforms"] or ""
    try:
        on_cpu = jax.default_backend() == "cpu"
    except (RuntimeError, AssertionError) as error:  # JAX asserts if it skips every platform.
        extra = "tpu" if "tpu" in requested_platforms else "cuda"
        raise UserError(
            f"JAX cannot start ({str(error) or requested_platforms}). Install the `{extra}` extra: pip install '.[{extra}]'"
        ) from error
    for extra, file in _DEVICE_FILES.items():
        if on_cpu and not requested_platforms and os.path.exists(file):
            log.warning("This runs on the CPU. To use the accelerator: pip install '.[%s]'", extra)


@functools.cache
def configure_runtime() -> None:
    """Checks the accelerator, and configures the compilation cache and the allocator."""
    check_accelerator()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(cache.get_cache_directory() / "compiled")
        )
        jax.config.update("jax_compilation_cache_max_size", _MAX_COMPILATION_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_CACHED_COMPILE_SECONDS)
    # XLA allocates a step's scratch memory anew each time. By default glibc returns so large a
    # block to the kernel, and faulting it back in takes as long as the step's arithmetic.
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def _get_local_device_ids() -> list[int] | None:
    """Returns `[]` to use every visible GPU, or None to leave the choice to JAX.

    Under Slurm, JAX gives each task only GPU number `SLURM_LOCALID`. That is wrong where a task has
    its node to itself, or where Slurm has already bound GPUs to each task.
    """
    task_count = os.environ.get("SLURM_NTASKS")
    if task_count is None or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    has_whole_node = task_count == os.environ.get("SLURM_STEP_NUM_NODES")
    return [] if has_whole_node or "SLURM_GPUS_PER_TASK" in os.environ else None


def initialize_distributed(cluster_spec: str = "") -> None:
    """Joins a multi-host job. `cluster_spec` is `HOST:PORT,HOSTS,RANK`, or empty to detect it."""
    match = re.fullmatch(r"(?P<address>.+:\d+),(?P<count>\d+),(?P<rank>\d+)", cluster_spec)
    if cluster_spec and not match:
        raise UserError(f"--distributed must be HOST:PORT,HOSTS,RANK, got {cluster_spec!r}.")
    # That service installs a SIGTERM handler, which only records the signal.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator_address=match["address"] if match else None,
            num_processes=int(match["count"]) if match else None,
            process_id=int(match["rank"]) if match else None,
            local_device_ids=_get_local_device_ids(),
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other hosts: {error} Give --distributed=HOST:PORT,HOSTS,RANK."
        ) from error


def release_compiled_programs() -> None:
    """Frees JAX's compiled programs once they are so many that further runs could crash.

    On a CPU, each run's kernels hold a few thousand memory maps, and Linux allows a process 65,530.
    """
    if (
        _MEMORY_MAPS_FILE.exists()
        and _MEMORY_MAPS_FILE.read_bytes().count(b"\n") > _MAX_MEMORY_MAPS
    ):
        jax.clear_caches()
        gc.collect()
