import numpy as np
import pytest
from helpers import make_small_config, read_csv_rows

import ssl_cotrain
from ssl_cotrain.pipeline.callbacks import RoundInfo, run_callbacks
from ssl_cotrain.training import pseudo_labeling

INFO = RoundInfo(0, {"step": 5}, *[np.zeros(0)] * 4, None, None)


@pytest.mark.parametrize("monitored_count", [10, 2000])
def test_callback_sees_the_whole_pool_adds_columns_and_changes_no_weight(
    npz_path, trained_workdir, tmp_path, monkeypatch, monitored_count
):
    monkeypatch.setattr(pseudo_labeling, "MONITORED_EXAMPLE_COUNT", monitored_count)
    received = []

    def record_round(info):
        received.append(info)
        return {"mean_score": info.scores.mean()}

    ssl_cotrain.train(make_small_config(source=npz_path), tmp_path, callbacks=[record_round])
    assert [(info.round, info.scores.shape) for info in received] == [
        (i, (1, 108)) for i in range(3)
    ]
    labels = read_csv_rows(tmp_path / "labels.csv")
    assert list(map(str, received[-1].predictions)) == [row["label"] for row in labels]
    assert list(map(str, received[-1].ids)) == [row["id"] for row in labels]
    actual = [float(row["mean_score"]) for row in read_csv_rows(tmp_path / "rounds.csv")]
    assert actual == pytest.approx([info.scores.mean() for info in received], abs=1e-5)
    expected_model = (trained_workdir / "model.safetensors").read_bytes()
    assert (tmp_path / "model.safetensors").read_bytes() == expected_model


@pytest.mark.parametrize(
    ("columns", "cause"),
    [({"step": 1}, "already a column"), ({"a": np.ones(2)}, "must be a number")],
)
def test_invalid_column_is_rejected(columns, cause):
    with pytest.raises(ssl_cotrain.UserError, match=cause):
        run_callbacks([lambda info: columns], INFO)
