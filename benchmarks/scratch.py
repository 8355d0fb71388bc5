"""Compares `default` with `supervised` and the best baseline on every development set.

    python benchmarks/scratch.py DATA_DIRECTORY [--sets NAME ...] [--jobs N] [KEY=VALUE ...]

The directory holds mnist.npz, fashion.npz, cifar10.npz and cifar100.npz. Finished runs are reused,
so the same command continues an interrupted benchmark.
"""

import argparse
import csv
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

BASELINES = ("fixmatch", "freematch", "softmatch")
POOLS = ("balanced", "skewed", "half")
POOL_IMBALANCE = 20


class DevelopmentSet(NamedTuple):
    num_classes: int
    num_labels: int
    max_examples: int = 0


SETS = {
    "digits": DevelopmentSet(10, 30),
    "mnist": DevelopmentSet(10, 100),
    "fashion": DevelopmentSet(10, 100),
    "cifar10": DevelopmentSet(10, 1000, max_examples=20_000),
    "cifar100": DevelopmentSet(100, 400, max_examples=20_000),
}


def run_training(source, config, overrides, workdir):
    """Trains in a new process, unless `workdir` holds the finished run, and returns its result."""
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    arguments = ["train", str(source), f"--config={config}", *flags, f"--workdir={workdir}"]
    if not (workdir / "result.json").exists():
        process = subprocess.run(
            [sys.executable, "-m", "ssl_cotrain", *arguments], capture_output=True, text=True
        )
        if process.returncode:
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{process.stderr}")
    return json.loads((workdir / "result.json").read_text())


def get_data_overrides(name, pool):
    """Returns the config values that make the `pool` variant of the set `name`."""
    num_classes, num_labels, max_examples = SETS[name]
    overrides = {"data.num_labels": num_labels, "data.limit": max_examples}
    if pool == "skewed":
        overrides["data.pool_imbalance"] = POOL_IMBALANCE
    if pool == "half":
        overrides |= {"data.num_labels": num_labels // 2, "data.labelled_classes": num_classes // 2}
    # A fixed scale gives the same run on a CPU and on an accelerator.
    return overrides | {"train.scale": "small"}


def compute_ood_acceptance(source, workdir, num_labeled_classes):
    """Returns the fraction of the pool images of unlabeled classes that were accepted."""
    with (workdir / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    true_labels = np.load(source)["y_train"][[int(row["id"]) for row in rows]]
    is_accepted = np.array([row["accepted"] == "true" for row in rows])
    return float(is_accepted[true_labels >= num_labeled_classes].mean())


def measure_run(args, name, pool, config, seed):
    source = name if name == "digits" else args.directory / f"{name}.npz"
    workdir = args.workdir / "-".join([name, pool, config, str(seed), *args.overrides])
    overrides = get_data_overrides(name, pool) | {"seed": seed}
    overrides |= dict(override.split("=", 1) for override in args.overrides)
    result = run_training(source, config, overrides, workdir)
    result["error"] = 1 - result["test_accuracy"]
    if pool == "half" and name != "digits":
        result["ood_accepted"] = compute_ood_acceptance(
            source, workdir, overrides["data.labelled_classes"]
        )
    return result


def format_mean(results, key):
    values = [100 * result[key] for result in results if result.get(key) is not None]
    if not values:
        return ""
    deviation = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return f"{np.mean(values):.1f}{deviation}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


TRUST_COLUMNS = {
    "Precision": "pseudo_precision",
    "Coverage": "pseudo_coverage",
    "Calibration error": "calibration_error",
    "Pool accuracy": "pool_accuracy",
    "Estimated accuracy": "estimated_accuracy",
    "Unlabeled classes accepted": "ood_accepted",
}


def print_comparison(name, pool, results):
    """Prints one row from `results`, which maps each config to its result for each seed."""
    errors = {config: np.array([run["error"] for run in runs]) for config, runs in results.items()}
    baselines = [config for config in results if config not in ("default", "supervised")]
    best = min(baselines, key=lambda config: errors[config].mean(), default=None)
    print_row(
        name,
        pool,
        format_mean(results["default"], "error"),
        format_mean(results["supervised"], "error"),
        (errors["default"] > errors["supervised"]).sum(),
        best or "",
        format_mean(results.get(best, []), "error"),
        *(format_mean(results["default"], key) for key in TRUST_COLUMNS.values()),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("overrides", nargs="*", help="KEY=VALUE for every run")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--pools", nargs="+", choices=POOLS, default=POOLS)
    parser.add_argument("--baselines", nargs="*", default=BASELINES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="Concurrent training processes")
    parser.add_argument("--workdir", type=Path, default=Path("runs/scratch"))
    args = parser.parse_intermixed_args()

    columns = ["Data set", "Pool", "default", "supervised", "Draws lost", "Best baseline"]
    print_row(*columns, "Its error", *TRUST_COLUMNS)
    with ThreadPoolExecutor(args.jobs) as executor:
        futures = {
            (name, pool): {
                config: [
                    executor.submit(measure_run, args, name, pool, config, seed)
                    for seed in args.seeds
                ]
                for config in ("default", "supervised", *args.baselines)
            }
            for name, pool in itertools.product(args.sets, args.pools)
        }
        for (name, pool), by_config in futures.items():
            results = {config: [run.result() for run in runs] for config, runs in by_config.items()}
            print_comparison(name, pool, results)


if __name__ == "__main__":
    main()
