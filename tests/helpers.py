import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import ssl_cotrain

ROOT = Path(__file__).parent.parent
# Most tests share these sizes, and so one compiled step.
SMALL_OVERRIDES = {
    "data.image_size": 8,
    "model.widths": (8,),
    "model.hidden": 32,
    "augment.flip": False,
    "train.steps": 60,
    "train.rounds": 3,
    "train.fewest_steps": 0,
    "train.batch": 12,
}


def make_stripes(count, seed=0, classes=3):
    """Noisy 8×8 images of vertical stripes, horizontal stripes, checkerboards and blanks, in turn."""
    y, x = np.mgrid[:8, :8] // 2
    patterns = np.stack([x % 2, y % 2, (x + y) % 2, 0 * x])
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(0, 25, (count, 8, 8))
    return (40 + 170 * patterns[labels] + noise).clip(0, 255).astype(np.uint8), labels


def make_small_config(name="default", source="digits", **values):
    """A small config. `train__steps=5` sets `train.steps`."""
    values = {key.replace("__", "."): value for key, value in values.items()}
    return ssl_cotrain.get_config(name, {**SMALL_OVERRIDES, "data.source": str(source), **values})


def make_small_flags(**values):
    values = SMALL_OVERRIDES | {key.replace("__", "."): value for key, value in values.items()}
    return [f"--config.{key}={value}" for key, value in values.items()]


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_result_json(workdir):
    return json.loads((workdir / "result.json").read_text())


def read_weights(workdir):
    return safetensors.numpy.load_file(workdir / "model.safetensors")


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def start_cli(*arguments, **environment):
    """Starts the command line in a subprocess."""
    command = [sys.executable, "-m", "ssl_cotrain", *map(str, arguments)]
    return subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_success(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output
