"""Timing, and the PyTorch equivalent of the small network."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

import jax
import numpy as np

from ssl_cotrain.configuration.loader import get_config


def make_config(name, source, **values):
    """`train__steps=5` sets `train.steps`."""
    values = {key.replace("__", "."): value for key, value in values.items()}
    return get_config(name, {"data.source": str(source), **values})


def measure_seconds(function, repeats=5):
    """The median time of a call, after one that warms up."""
    times = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start_time)
    return float(np.median(times[1:]))


class ProcessUsage(NamedTuple):
    seconds: float
    megabytes: int


def measure_command(*arguments, status=0, **environment):
    """Times the command line as a whole process."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "ssl_cotrain", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, wait_status, usage = os.wait4(
        subprocess.Popen(command, env=os.environ | environment, **quiet).pid, 0
    )
    if os.waitstatus_to_exitcode(wait_status) != status:
        raise RuntimeError(f"Failed: {' '.join(command)}")
    return ProcessUsage(time.perf_counter() - start_time, usage.ru_maxrss // 1024)


def print_result(what, ours, beside=""):
    print(f"{what:<58}{ours:<28}{beside}", flush=True)


def build_torch_cnn():
    """`default`'s network for 28×28 grey images, channels-last, which is PyTorch's fastest."""
    import torch
    from torch import nn

    def build_stage(inputs, outputs, *pool):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, *pool, nn.BatchNorm2d(outputs), nn.ReLU()]

    pool = nn.MaxPool2d(2, ceil_mode=True)
    stages = [
        nn.PixelUnshuffle(2),
        *build_stage(4, 16),
        *build_stage(16, 32, pool),
        *build_stage(32, 64, pool),
    ]
    dense = [nn.Flatten(), nn.Linear(1024, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(*stages, *dense, nn.Linear(128, 10)).to(memory_format=torch.channels_last)
