import runpy

import pytest
from helpers import ROOT, make_small_config, read_csv_rows

import ssl_cotrain


def test_each_run_of_a_comparison_logs_its_rounds_to_the_local_store(
    npz_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(ROOT / "examples" / "mlflow_logging.py")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    comparison = ssl_cotrain.compare(
        {"small": make_small_config(source=npz_path)},
        seeds=2,
        workdir="grid",
        callbacks=[example["MlflowLogger"](uri)],
    )
    assert not comparison.failed

    client = example["MlflowClient"](uri)
    runs = client.search_runs([client.get_experiment_by_name("ssl-cotrain").experiment_id])
    assert sorted(run.data.params["seed"] for run in runs) == ["0", "1"]
    for run in runs:
        rounds = read_csv_rows(tmp_path / "grid" / run.info.run_name / "rounds.csv")
        expected = {int(row["round"]): float(row["loss_cross_entropy"]) for row in rounds}
        history = client.get_metric_history(run.info.run_id, "loss_cross_entropy")
        assert {metric.step: metric.value for metric in history} == pytest.approx(
            expected, rel=1e-4
        )
