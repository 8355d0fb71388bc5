"""Runs one named comparison from docs/results: python benchmarks/accuracy.py NAME DATA."""

import argparse
import resource
import time
from typing import NamedTuple

import ssl_cotrain

ABLATIONS = {
    "default": {},
    "no label propagation": {"guesses.share": 0.0},
    "hard labels": {"loss.soft_label": 0.0, "loss.pseudo_label": 1.0},
    "student as teacher": {"select.averaged_teacher": False},
    "adam": {"train.optimizer": "adam"},
    "two views": {"model.views": 2, "select.sharing": "others"},
    "credible bound": {"select.criterion": "credible_interval", "model.dropout": 0.3},
}
BASELINES = (
    *("supervised", "pseudo_label", "mean_teacher", "deep_cotraining"),
    *("fixmatch", "freematch", "softmatch", "ups"),
)


class Benchmark(NamedTuple):
    """`rows` maps a row's name to its config and overrides; `overrides` apply to every row."""

    rows: dict[str, tuple[str, dict]]
    overrides: dict


def make_benchmark(configs, num_labels=None, **overrides):
    """Returns one row for each config. `train__budget=0.5` overrides `train.budget`."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    if num_labels:
        overrides["data.num_labels"] = num_labels
    return Benchmark({name.split(":")[0]: (name, {}) for name in configs}, overrides)


WITH_SUPERVISED = ("supervised", "default")
BENCHMARKS = {
    "bank": make_benchmark(["credible_interval:mnist"]),
    "bank-random-labels": make_benchmark(
        ["credible_interval:mnist"], data__balanced=False, train__budget=0.3
    ),
    "dssco": make_benchmark(["dssco:mnist"], train__budget=0.08),
    "ablation": Benchmark(
        {name: ("default", overrides) for name, overrides in ABLATIONS.items()},
        {
            "seed": 10,
            "data.num_labels": 100,
            "data.validation": 10_000,
            "train.steps": 1000,
            "train.rounds": 4,
        },
    ),
    "baselines": make_benchmark(BASELINES, 30, train__budget=0.5),
    "photos-20": make_benchmark(WITH_SUPERVISED, 20),
    "photos-50": make_benchmark(WITH_SUPERVISED, 50),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", default="runs/accuracy")
    args = parser.parse_args()
    benchmark = BENCHMARKS[args.name]
    shared = {"data.source": args.data, **benchmark.overrides}
    configs = {
        name: ssl_cotrain.get_config(config, overrides=shared | overrides)
        for name, (config, overrides) in benchmark.rows.items()
    }
    comparison = ssl_cotrain.compare(
        configs, seeds=args.seeds, workdir=f"{args.workdir}/{args.name}"
    )
    print(args.name, comparison, sep="\n")
    for key in ("error", "calibration_error"):
        values = (f"{run[key]:.2%}" for run in comparison.runs if run.get(key) is not None)
        print(f"{key} of each run:", *values)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{time.process_time():.0f} CPU seconds in all; peak memory {peak_megabytes} MB")


if __name__ == "__main__":
    main()
