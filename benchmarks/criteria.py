"""Checks `--quick`'s ranking against five times the training: python benchmarks/criteria.py DATA."""

import argparse
import itertools

import ssl_cotrain
from ssl_cotrain.algorithms.criteria import CRITERIA
from ssl_cotrain.comparison.statistics import compute_paired_difference, get_values_by_seed

LENGTH_FACTOR = 5
# A criterion with a gate of its own has the score of `softmax_threshold`.
SCORE_NAMES = [name for name, criterion in CRITERIA.items() if criterion.gate is None]


def compute_pairwise_differences(comparison):
    """Returns the paired difference in mean precision for every pair of criteria."""
    values = {
        summary.cell.variants[0].name: get_values_by_seed(summary.outcomes, "mean_precision")
        for summary in comparison.cells
    }
    return {
        (first, second): compute_paired_difference(values[first], values[second])
        for first, second in itertools.combinations(values, 2)
    }


def is_significant(difference):
    return difference.low > 0 or difference.high < 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--config", default="credible_interval:mnist")
    parser.add_argument("--budget", type=float, default=1.0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", default="runs/criteria")
    args = parser.parse_args()

    differences = []
    for budget in (args.budget, args.budget * LENGTH_FACTOR):
        overrides = {"data.source": args.data, "train.budget": budget}
        comparison = ssl_cotrain.compare(
            {"quick": ssl_cotrain.get_config(args.config, overrides)},
            {"select.criterion": SCORE_NAMES},
            args.seeds,
            quick=True,
            workdir=args.workdir,
        )
        print(f"train.budget={budget}, {comparison.runs[0]['steps']} steps\n{comparison}\n")
        differences.append(compute_pairwise_differences(comparison))

    short, long = differences
    for pair in short:
        significance = [is_significant(short[pair]), is_significant(long[pair])]
        if any(significance) and short[pair].mean * long[pair].mean < 0:
            points = f"{100 * short[pair].mean:+.3f} to {100 * long[pair].mean:+.3f} points"
            print(f"Sign change: {' - '.join(pair)}, {points}; significant: {significance}")
    counts = [sum(map(is_significant, by_pair.values())) for by_pair in differences]
    print(f"Significant differences among {len(short)} pairs: {counts[0]}, then {counts[1]}")


if __name__ == "__main__":
    main()
