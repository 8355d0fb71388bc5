"""Runs stored in format version 1 open whole. `tests/stored/write_fixtures.py` wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_csv_rows, read_directory, read_result_json, read_weights

import ssl_cotrain

STORED = ROOT / "tests" / "stored" / "version_1"
COMMANDS = json.loads((STORED / "commands.json").read_text())
FINISHED_RUNS = [name for name in COMMANDS if name != "grid"]


@pytest.fixture(autouse=True)
def stored_runs(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_model_predicts_the_same(name):
    model = ssl_cotrain.load(name, "own_parts.py" if name == "own_parts" else None)
    _, labels, confidence = model.label("ambiguous.npz")
    expected = read_csv_rows(f"predictions/{name}.csv")
    assert list(map(str, labels)) == [row["label"] for row in expected]
    np.testing.assert_allclose(
        confidence, [float(row["confidence"]) for row in expected], atol=1e-4
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_repeated_command_does_not_retrain(run_cli, name):
    def read_run_files():
        files = read_directory(Path(name))
        return {path: files[path] for path in files if path.suffix in (".safetensors", ".json")}

    expected = read_run_files()
    _, log = run_cli(*COMMANDS[name], f"--workdir={name}")
    assert "Training" not in log
    assert read_run_files() == expected


@pytest.mark.parametrize("name", ["finished", "dssco", "frozen", "freematch"])
def test_killed_run_resumes_to_the_uninterrupted_weights(run_cli, name):
    workdir = Path(f"{name}_killed")
    run_cli(*COMMANDS[name], f"--workdir={workdir}")
    assert 0 < read_result_json(workdir)["resumed_from_step"] < read_result_json(workdir)["steps"]
    assert read_result_json(workdir)["steps"] == read_result_json(Path(name))["steps"]
    actual = read_weights(workdir)
    # Another processor or JAX version rounds differently, and training amplifies that.
    for key, expected in read_weights(Path(name)).items():
        assert np.linalg.norm(actual[key] - expected) <= 0.1 * np.linalg.norm(expected) + 0.01, key


@pytest.mark.parametrize("name", ["finished", "chain_second", "dssco", "frozen"])
def test_audit_reads_the_stored_sample(name):
    sample = read_csv_rows(f"{name}/review.csv")
    lines = (f"{row['id']},{row['label']},{row['label']}\n" for row in sample)
    Path("checked.csv").write_text("id,label,correct_label\n" + "".join(lines))
    report = ssl_cotrain.audit(name, "checked.csv")
    assert (report["checked"], report["estimated_accuracy"]) == (len(sample), 1)


@pytest.mark.parametrize("name", ["finished", "chain_second", "dssco", "frozen"])
def test_warm_start_keeps_every_label_and_adds_one(run_cli, name):
    row = read_csv_rows(f"{name}/labels.csv")[0]
    Path("added.csv").write_text(
        f"id,label,correct_label\n{row['id']},{row['label']},{row['label']}\n"
    )
    run_cli("train", f"--from={name}", "--labels=added.csv", "--workdir=next")
    before, after = read_result_json(Path(name)), read_result_json(Path("next"))
    assert (after["labels"], after["pool"]) == (before["labels"] + 1, before["pool"] - 1)


def test_newer_format_version_is_rejected(get_cli_error):
    record = Path("finished/config.json")
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 7'))
    assert "format version 7" in get_cli_error("predict", "finished", "stripes.npz")
