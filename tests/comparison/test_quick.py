import numpy as np
import pytest
from helpers import make_small_config, make_small_flags, read_csv_rows
from sklearn.datasets import load_digits

import ssl_cotrain

SCORE_FILE = """
def score(evidence):
    return evidence.plain.argmax(-1), {sign}evidence.plain.max(-1)
"""


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Tests that share it share one training."""
    return tmp_path_factory.mktemp("quick")


@pytest.fixture
def run_quick(run_cli, workdir):
    """Returns a function that runs `--quick` on the digits, and returns its summary and output."""

    def run_comparison(*flags, status=0):
        command = ["compare", "--quick", "--configs=credible_interval", f"--workdir={workdir}"]
        output = run_cli(*command, *make_small_flags(), *flags, status=status)
        summary = [] if "--dry-run" in flags else read_csv_rows(workdir / "summary.csv")
        return summary, "".join(output)

    return run_comparison


def test_edited_criterion_is_scored_again_without_training(run_quick, tmp_path):
    flag = f"--vary=select.criterion=softmax_threshold,credible_interval,{tmp_path}/own.py:score"
    (tmp_path / "own.py").write_text(SCORE_FILE.format(sign=""))
    before, _ = run_quick(flag)
    assert before[0]["rank"] == before[2]["rank"]
    assert all(float(row["aurc_mean"]) < float(row["error_mean"]) for row in before)

    (tmp_path / "own.py").write_text(SCORE_FILE.format(sign="-"))
    after, output = run_quick(flag)
    assert "Training" not in output
    assert output.count("Scoring 1 criteria") == 1
    assert float(after[2]["aurc_mean"]) > float(after[2]["error_mean"])


def test_varied_threshold_takes_effect_under_a_final_threshold(run_quick):
    summary, _ = run_quick("--vary=select.threshold=0.1,0.9")
    assert float(summary[0]["coverage_mean"]) > float(summary[1]["coverage_mean"])


def test_criterion_on_another_scale_uses_its_own_threshold(run_quick):
    summary, output = run_quick("--vary=select.criterion=softmax_threshold,entropy")
    assert [row["threshold"] for row in summary] == ["0.98", "-0.1"]
    assert "scale of their own" not in output


def test_users_threshold_on_another_scale_is_reported(run_quick):
    flags = "--vary=select.criterion=softmax_threshold,entropy", "--config.select.threshold=0.8"
    assert "entropy uses select.threshold=0.8" in run_quick(*flags, "--dry-run")[1]


def test_overconfident_networks_are_not_ranked_by_rounding(tmp_path):
    (tmp_path / "own.py").write_text(
        "def score(evidence):\n"
        "    top = evidence.plain.max(-1)\n"
        "    return evidence.plain.argmax(-1), 1.0 * (top == 1)\n"
    )
    values = {"train__learning_rate": 0.2, "train__steps": 400, "train__weight_decay": 0.0}
    config = make_small_config(
        "softmax_threshold", select__criterion=f"{tmp_path}/own.py:score", **values
    )
    (run,) = ssl_cotrain.compare({"small": config}, quick=True, workdir=tmp_path).runs
    model = ssl_cotrain.load(tmp_path / run["workdir"])
    saturated_fraction = np.mean(
        model.predict_proba(np.uint8(load_digits().images * 255 / 16)).max(-1) == 1
    )
    assert run["coverage"] < 0.05 < saturated_fraction  # The score accepts a probability of 1.


def test_failing_criterion_leaves_the_others(run_quick, tmp_path):
    (tmp_path / "own.py").write_text("def score(evidence):\n    return 1 / 0\n")
    flag = f"--vary=select.criterion={tmp_path}/own.py:score,softmax_threshold"
    summary, _ = run_quick(flag, status=1)
    assert [row["seeds"] for row in summary] == ["0", "1"]


@pytest.mark.parametrize(("budget", "is_extended"), [(1.0, True), (0.5, False)])
def test_training_is_extended_to_convergence_unless_shortened(tmp_path, budget, is_extended):
    config = make_small_config(
        "softmax_threshold", train__steps=None, train__epochs=4, train__budget=budget
    )
    comparison = ssl_cotrain.compare({"small": config}, quick=True, workdir=tmp_path)
    assert (comparison.runs[0]["steps"] > 20) == is_extended
    assert ("not converged" in str(comparison)) != is_extended
