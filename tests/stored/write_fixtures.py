"""Writes the stored runs of a release: python tests/stored/write_fixtures.py DIRECTORY.

Run it with that release installed, in a directory that holds `stripes.npz`, `ambiguous.npz`, `photos/`,
`more_photos/`, `answers.csv`, `backbone/` and `own_parts.py`. It uses only the command line.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CLI = [sys.executable, "-m", "ssl_cotrain"]
SMALL_FLAGS = [
    "--config.data.image_size=8",
    "--config.model.widths=(8,)",
    "--config.model.hidden=0",
    "--config.augment.flip=False",
    "--config.train.steps=60",
    "--config.train.rounds=3",
    "--config.train.fewest_steps=0",
    "--config.train.batch=12",
]
FROZEN_FLAGS = ["--config.model.backbone=./backbone", "--config.model.hidden=16"]
DSSCO_FLAGS = ["--config=dssco", "--config.train.epochs=20", "--config.train.learning_rate=0.02"]
COMMANDS = {
    "finished": ["train", "stripes.npz", *SMALL_FLAGS],
    "chain_first": ["train", "photos", *SMALL_FLAGS],
    "chain_second": ["train", "more_photos", "--from=chain_first", "--labels=answers.csv"],
    "dssco": ["train", "stripes.npz", *SMALL_FLAGS, *DSSCO_FLAGS, "--config.pretext.epochs=1"],
    "frozen": ["train", "stripes.npz", *SMALL_FLAGS[:1], *SMALL_FLAGS[3:], *FROZEN_FLAGS],
    "freematch": ["train", "stripes.npz", "--config=freematch", *SMALL_FLAGS],
    "own_parts": ["train", "stripes.npz", "--config=own_parts.py", *SMALL_FLAGS],
    "grid": ["compare", "stripes.npz", "--configs=supervised,default", *SMALL_FLAGS],
}
KILLED_RUNS = ("finished", "dssco", "frozen", "freematch")


def train_and_kill(arguments, workdir):
    """Kills the process as soon as it has written its first checkpoint."""
    process = subprocess.Popen([*CLI, *arguments, f"--workdir={workdir}"])
    while not Path(workdir, "checkpoint.safetensors").exists():
        time.sleep(0.001)
    process.kill()
    process.wait()


def main():
    os.chdir(sys.argv[1])
    for name, arguments in COMMANDS.items():
        subprocess.run([*CLI, *arguments, f"--workdir={name}"], check=True)
        if arguments[0] == "train":
            config = ["--config=own_parts.py"] if name == "own_parts" else []
            output = f"--out=predictions/{name}.csv"
            subprocess.run([*CLI, "predict", name, "ambiguous.npz", output, *config], check=True)
    for name in KILLED_RUNS:
        train_and_kill(COMMANDS[name], f"{name}_killed")
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=1) + "\n")

    # Relative paths let the tests open a copy from any directory.
    for path in Path().rglob("config.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", "./"))
    for pattern in (".lock", "*.partial", "*.pdf"):
        for path in Path().rglob(pattern):
            path.unlink()
    for path in Path().rglob("report.html"):  # Large, and never read back.
        path.write_text("<!doctype html>\n")
    shutil.rmtree("__pycache__", ignore_errors=True)


if __name__ == "__main__":
    main()
