"""Kills train and compare at random, and checks the files: python benchmarks/kills.py [KILLS]."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import measure_command, print_result

from ssl_cotrain.storage.workdir import DETERMINISTIC_FILES

SMALL_FLAGS = ["--config.train.steps=600", "--config.data.image_size=8", "--config.train.rounds=12"]
COMMANDS = {
    "train": ["train", *SMALL_FLAGS],
    "compare": ["compare", "--configs=default", "--seeds=2", *SMALL_FLAGS],
}


def read_run_files(directory):
    runs = [path.parent for path in directory.rglob("result.json")]
    return {
        (run / name).relative_to(directory): (run / name).read_bytes()
        for run in runs
        for name in DETERMINISTIC_FILES
    }


def start_and_kill(arguments, directory, delay, during_write):
    """Whether the process was still running, and if so whether it was in the middle of a file."""
    command = [sys.executable, "-m", "ssl_cotrain", *arguments, f"--workdir={directory}"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    partial = f"**/.*.{process.pid}.partial"
    time.sleep(delay)
    while during_write and process.poll() is None and not any(directory.glob(partial)):
        time.sleep(0.0005)
    process.kill()
    if process.wait() > 0:
        raise RuntimeError(f"Failed: {' '.join(command)}")
    return process.returncode < 0, any(directory.glob(partial))


def main(num_kills):
    random.seed(0)
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            reference = Path(scratch, "whole")
            measure_command(*arguments, f"--workdir={scratch}/warm")
            length = measure_command(*arguments, f"--workdir={reference}").seconds
            kills = writes = runs = equal = 0
            while kills < num_kills // 2:
                directory = Path(scratch, str(runs))
                while kills < num_kills // 2 and len(read_run_files(directory)) < len(
                    read_run_files(reference)
                ):
                    was_running, during_write = start_and_kill(
                        arguments, directory, random.uniform(0, 0.6 * length), kills % 2
                    )
                    kills, writes = kills + was_running, writes + during_write
                measure_command(*arguments, f"--workdir={directory}")
                runs, equal = (
                    runs + 1,
                    equal + (read_run_files(directory) == read_run_files(reference)),
                )
            print_result(
                f"{name}: {kills} kills, {writes} within a write",
                f"{equal} of {runs} equal the uninterrupted one",
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
