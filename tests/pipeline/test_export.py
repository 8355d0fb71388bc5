import base64
import io
import json
import shutil
import urllib.parse

import numpy as np
import pytest
from helpers import make_small_flags, make_stripes, read_csv_rows, read_directory
from PIL import Image

import ssl_cotrain
from ssl_cotrain.cli import main
from ssl_cotrain.errors import UserError
from ssl_cotrain.pipeline.export import export
from ssl_cotrain.storage.csv_table import write_csv

CLASSES = ("../up", "=1+1", "b")
LABELED_COUNT, IMAGE_COUNT = 12, 60


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on files that share names across two directories. Its last image is marked `(none)`."""
    root = tmp_path_factory.mktemp("export")
    images, labels = make_stripes(IMAGE_COUNT)
    ids = [f"day {index % 2}/{index // 2}.png" for index in range(IMAGE_COUNT)]
    for image_id, image in zip(ids, images, strict=True):
        (path := root / "photos" / image_id).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    rows = [(ids[index], CLASSES[labels[index]]) for index in range(LABELED_COUNT)]
    write_csv(root / "given.csv", ("file", "label"), [*rows, (ids[-1], "(none)")])
    flags = f"--labels={root}/given.csv", f"--workdir={root}/run", *make_small_flags()
    assert main(["train", str(root / "photos"), *flags]) == 0
    return root / "run"


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def read_export_rows(workdir, tmp_path):
    return {row["id"]: row for row in read_csv_rows(export(workdir, "csv", tmp_path / "all.csv"))}


def test_csv_has_every_image_with_its_source(run, tmp_path):
    rows = read_export_rows(run, tmp_path)
    assert len(rows) == IMAGE_COUNT
    assert list(rows["day 1/0.png"].values()) == ["day 1/0.png", "'=1+1", "1", "true", "human"]
    assert list(rows["day 1/29.png"].values())[1:] == ["(none)", "1", "false", "human"]
    for expected in read_csv_rows(run / "labels.csv"):
        del expected["ood_score"]
        assert rows[expected["id"]] == expected | {"source": "model"}


def test_csv_labels_images_outside_the_pool_with_the_model(run, run_copy, tmp_path):
    *lines, last_line = (run / "labels.csv").read_text().splitlines(keepends=True)
    (run_copy / "labels.csv").write_text("".join(lines))
    image_id, label, confidence, *_ = last_line.split(",")
    row = read_export_rows(run_copy, tmp_path)[image_id]
    assert (row["label"], row["source"]) == (label, "model")
    assert float(row["confidence"]) == pytest.approx(float(confidence), abs=1e-4)


def test_export_and_predict_accept_by_the_certified_threshold(run_cli, run, run_copy, tmp_path):
    pool = read_csv_rows(run / "labels.csv")
    confidences = sorted({float(row["confidence"]) for row in pool})
    threshold = np.mean(confidences[len(confidences) // 2 :][:2])
    report = {"format_version": 2, "certified": {"threshold": threshold}}
    (run_copy / "audit.json").write_text(json.dumps(report))
    run_cli("predict", run_copy, run.parent / "photos", f"--out={tmp_path}/new.csv")
    predicted = {row["id"]: row for row in read_csv_rows(tmp_path / "new.csv")}
    expected = [str(float(row["confidence"]) >= threshold).lower() for row in pool]
    for rows in (read_export_rows(run_copy, tmp_path), predicted):
        assert [rows[row["id"]]["accepted"] for row in pool] == expected


def test_imagefolder_copies_each_image_once_into_its_class(run, tmp_path):
    directories = {"../up": "%2E.%2Fup", "'=1+1": "=1+1", "b": "b"}
    expected = [
        (
            directories[row["label"]] if row["accepted"] == "true" else "unlabelled",
            (run.parent / "photos" / image_id).read_bytes(),
        )
        for image_id, row in read_export_rows(run, tmp_path).items()
    ]
    out = export(run, "imagefolder", tmp_path / "sorted")
    files = read_directory(out).items()
    actual = [(str(path.parent.relative_to(out)), content) for path, content in files]
    assert sorted(actual) == sorted(expected)


def test_imagefolder_writes_arrays_as_png(trained_workdir, npz_path, tmp_path):
    out = export(trained_workdir, "imagefolder", tmp_path / "sorted")
    actual = Image.open(out / "1" / "4.png").convert("L")
    np.testing.assert_array_equal(actual, np.load(npz_path)["x_train"][4])


def test_imagefolder_rejects_an_image_replaced_since_the_run(run, tmp_path):
    path = run.parent / "photos/day 0/0.png"
    original = path.read_bytes()
    try:
        Image.new("L", (8, 8)).save(path)
        with pytest.raises(UserError, match="changed"):
            export(run, "imagefolder", tmp_path / "sorted")
    finally:
        path.write_bytes(original)


def test_embeddings_are_the_model_s(run, tmp_path):
    arrays = np.load(export(run, "embeddings", tmp_path / "vectors"))
    assert len(arrays["ids"]) == IMAGE_COUNT
    expected = ssl_cotrain.load(run).embed([run.parent / "photos" / i for i in arrays["ids"]])
    np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-5)


def test_label_studio_tasks_hold_the_pool_s_predictions(run, tmp_path):
    tasks = json.loads(export(run, "label-studio", tmp_path / "tasks.json").read_text())
    pool = {row["id"]: row for row in read_csv_rows(run / "labels.csv")}
    assert len(tasks) == len(pool)
    for task in tasks:
        row, (prediction,) = pool[task["data"]["file"]], task["predictions"]
        assert (
            task["data"]["image"] == f"/data/local-files/?d=photos/{urllib.parse.quote(row['id'])}"
        )
        assert prediction["result"][0]["value"] == {"choices": [row["label"].lstrip("'")]}
        assert prediction["score"] == float(row["confidence"])


def test_label_studio_tasks_embed_images_from_arrays(trained_workdir, npz_path, tmp_path):
    task = json.loads(export(trained_workdir, "label-studio", tmp_path / "t.json").read_text())[0]
    content = base64.b64decode(task["data"]["image"].removeprefix("data:image/png;base64,"))
    expected = np.load(npz_path)["x_train"][int(task["data"]["file"])]
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)).convert("L"), expected)


@pytest.mark.parametrize("export_format", ["csv", "imagefolder", "embeddings", "label-studio"])
def test_only_an_unchanged_export_is_replaced(run, tmp_path, export_format):
    out = export(run, export_format, tmp_path / "out")
    export(run, export_format, out)
    with (out / "b" / "notes.txt" if out.is_dir() else out).open("a") as file:
        file.write("checked")
    expected = read_directory(tmp_path)
    with pytest.raises(UserError, match="Choose another --out"):
        export(run, export_format, out)
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("out", ["photos", "photos/sorted"])
def test_imagefolder_stays_out_of_the_training_data(run, out):
    with pytest.raises(UserError, match="Choose another --out"):
        export(run, "imagefolder", run.parent / out)


def test_command_line_writes_what_the_function_writes(run_cli, run, tmp_path):
    run_cli("export", run, "--format=csv", f"--out={tmp_path}/cli.csv")
    expected = ssl_cotrain.export(run, "csv", tmp_path / "python.csv").read_bytes()
    assert (tmp_path / "cli.csv").read_bytes() == expected


def test_unknown_format_is_rejected_with_the_nearest(run, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'label-studio'"):
        export(run, "labelstudio", tmp_path / "out")


def test_unfinished_run_is_rejected(run_copy, tmp_path):
    (run_copy / "result.json").unlink()
    with pytest.raises(UserError, match="no trained model"):
        export(run_copy, "csv", tmp_path / "out")
