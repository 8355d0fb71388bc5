"""Logs each round of a comparison to MLflow's local store: python examples/mlflow_logging.py.

It requires `pip install mlflow-skinny sqlalchemy alembic`, or the full `mlflow`, whose
`mlflow ui` shows the runs.
"""

from mlflow import MlflowClient
from mlflow.entities import Param

import ssl_cotrain


class MlflowLogger:
    """A callback that keeps one MLflow run for each workdir, also across resumes."""

    def __init__(self, tracking_uri="sqlite:///mlflow.db", experiment_name="ssl-cotrain"):
        self.tracking_uri, self.experiment_name = tracking_uri, experiment_name

    def _get_run_id(self, client, info):
        experiment = client.get_experiment_by_name(self.experiment_name)
        experiment_id = (
            experiment.experiment_id
            if experiment
            else client.create_experiment(self.experiment_name)
        )
        id_path = info.workdir / "mlflow_run_id"
        if not id_path.exists():
            run_id = client.create_run(experiment_id, run_name=info.workdir.name).info.run_id
            parameters = [
                Param(f"{section}.{name}", str(value))
                for section in ("data", "model", "train", "select")
                for name, value in info.config[section].items()
            ]
            client.log_batch(run_id, params=[Param("seed", str(info.config.seed)), *parameters])
            id_path.write_text(run_id)
        return id_path.read_text()

    def __call__(self, info):
        client = MlflowClient(self.tracking_uri)
        run_id = self._get_run_id(client, info)
        for name, value in info.metrics.items():
            if isinstance(value, float):
                client.log_metric(run_id, name, value, step=info.round)
        client.set_terminated(run_id)  # A later round can still log to it.


if __name__ == "__main__":
    comparison = ssl_cotrain.compare(
        ["supervised", "default"], workdir="runs/mlflow", callbacks=[MlflowLogger()]
    )
    print(comparison)
