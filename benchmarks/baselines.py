"""Trains configs on 100 labels, each beside the same network and augmentation without the pool.

python benchmarks/baselines.py mnist.npz [--configs vat ladder] [--seeds 0] [--set KEY=VALUE]
"""

import argparse
import json
import time

import ssl_cotrain
from ssl_cotrain.builders.loss_builder import POOL_LOSS_TERMS
from ssl_cotrain.configuration.loader import override_config, parse_value
from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model

# What each config needs beyond the 100 labels.
OVERRIDES = {
    "temporal_ensembling": {},
    "ladder": {},
    "improved_gan": {},
    "vat": {},
    "flexmatch": {},
    "mixmatch": {},
    "dssco_joint": {"train.epochs": 1.0},  # The paper's 50 epochs a round take hours.
    "co_teaching": {"data.label_noise": 0.4},
}
WITHOUT_POOL = {
    **{f"loss.{name}": 0.0 for name in POOL_LOSS_TERMS},
    "train.pool_batch": 0,
    "select.criterion": "softmax_threshold",
    "select.threshold": 2.0,
}


def build_config(name, overrides, is_control):
    """Returns the config, or its control with all adaptive values unchanged."""
    overrides = {"data.num_labels": 100, **OVERRIDES.get(name, {}), **overrides}
    if is_control and name == "co_teaching":  # It never reads the pool.
        return ssl_cotrain.get_config("supervised", overrides)
    config = ssl_cotrain.get_config(name, overrides)
    return override_config(plan_run(config).config, WITHOUT_POOL) if is_control else config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--configs", nargs="+", default=list(OVERRIDES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--arms", nargs="+", default=["method", "control"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    pairs = (assignment.split("=", 1) for assignment in args.set)
    settings = {key: parse_value(key, text) for key, text in pairs}
    for name in args.configs:
        for seed in args.seeds:
            for arm in args.arms:
                overrides = {"data.source": args.source, "seed": seed, **settings}
                config = build_config(name, overrides, is_control=arm == "control")
                start_time, start_cpu_time = time.monotonic(), time.process_time()
                last_round = train_model(plan_run(config)).rounds[-1]
                row = {"config": name, "arm": arm, "seed": seed, **settings}
                for split in ("test", "validation"):
                    if (accuracy := last_round[f"{split}_accuracy"]) is not None:
                        row[f"{split}_error"] = round(100 * (1 - accuracy), 2)
                row["steps"] = last_round["step"]
                row["seconds"] = round(time.monotonic() - start_time)
                row["cpu_seconds"] = round(time.process_time() - start_cpu_time)
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
