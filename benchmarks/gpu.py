"""Takes every GPU measurement: python benchmarks/gpu.py DATA_DIRECTORY --peak=TFLOPS [--parts ...].

The directory holds cifar10.npz and cifar100.npz. Each run is a new process with seed 0, and its time
includes start-up and compilation. `usb` needs the packages in benchmarks/requirements.txt.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from scratch import TRUST_COLUMNS, format_mean, print_row, run_training

PARTS = ("scratch", "few-labels", "supervised", "throughput", "usb", "dssco-frozen", "dssco")

# The paper's 50 epochs a round at 224 pixels would take hours.
DSSCO_FINETUNED = {"train.budget": 0.02, "data.image_size": 128}
DSSCO_FROZEN = {"train.budget": 0.1, "model.finetune": False}
DSSCO_ABLATIONS = {
    "as published": {},
    "β = 0": {"loss.beta": 0.0},
    "no pretext features": {"pretext.tasks": ()},
    "labels alone": {"pretext.tasks": (), "loss.beta": 0.0, "select.threshold": 1.0},
}


def measure_run(args, title, data_set, config, overrides):
    """Prints one row of the table and returns the run's seconds."""
    source = args.directory / f"{data_set}.npz"
    result = run_training(source, config, overrides, args.workdir / f"{data_set}, {title}")
    metrics = (format_mean([result], key) for key in list(TRUST_COLUMNS.values())[:3])
    error = 100 * (1 - result["test_accuracy"])
    print_row(data_set, title, f"{error:.2f}", *metrics, f"{result['seconds']:.0f}")
    return result["seconds"]


def measure_scratch(args, config, num_labels):
    overrides = {"data.num_labels": num_labels, "train.budget": args.budget}
    return measure_run(args, f"{config}, {num_labels} labels", "cifar10", config, overrides)


def measure_dssco(args, title, overrides):
    runs = [("cifar10", name) for name in DSSCO_ABLATIONS] + [("cifar100", "as published")]
    for data_set, name in runs:
        values = overrides | DSSCO_ABLATIONS[name]
        values["train.budget"] *= args.budget
        measure_run(args, f"{title}, {name}", data_set, f"dssco:{data_set}", values)


def run_script(name, *arguments):
    subprocess.run([sys.executable, Path(__file__).with_name(name), *arguments], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peak", default="989", help="Dense bfloat16 TFLOPS; an H100's by default")
    parser.add_argument("--budget", type=float, default=1.0, help="Scales every run's length")
    parser.add_argument("--workdir", type=Path, default=Path("runs/gpu"))
    args = parser.parse_args()
    cifar10 = args.directory / "cifar10.npz"

    print_row("Data set", "Run", "Error", *list(TRUST_COLUMNS)[:3], "Seconds")
    if {"scratch", "usb"} & set(args.parts):
        seconds = measure_scratch(args, "default", 4000)
    if "few-labels" in args.parts:
        measure_scratch(args, "default", 250)
    if "supervised" in args.parts:
        measure_scratch(args, "supervised", 4000)
    if "dssco-frozen" in args.parts:
        measure_dssco(args, "dssco frozen", DSSCO_FROZEN)
    if "dssco" in args.parts:
        measure_dssco(args, "dssco fine-tuned", DSSCO_FINETUNED)
    if "throughput" in args.parts:
        run_script("speed.py", cifar10, "steps", "--configs=default", f"--peak={args.peak}")
    if "usb" in args.parts:
        options = ["--labels=4000", "--seeds=0", "--workers=12", f"--seconds={2 * seconds}"]
        run_script("usb.py", cifar10, *options)


if __name__ == "__main__":
    main()
