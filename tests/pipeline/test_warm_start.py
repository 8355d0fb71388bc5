"""`--from` through the command line. `tests/data/test_label_store.py` covers its labels."""

import shutil

from helpers import make_small_flags, make_stripes, read_csv_rows, read_directory
from PIL import Image

from ssl_cotrain.configuration.setting import DefaultThreshold
from ssl_cotrain.pipeline.warm_start import build_warm_start_config


def test_suggestions_of_a_run_without_labels_train_a_model(run_cli, photo_directory, tmp_path):
    pool, first, second = photo_directory / "unlabelled", tmp_path / "first", tmp_path / "second"
    output, _ = run_cli(
        "train", pool, f"--workdir={first}", *make_small_flags(predict__suggestions=6)
    )
    assert "no labels" in output
    ids = [row["id"] for row in read_csv_rows(first / "suggestions.csv")]
    lines = "".join(f"{image_id},,{image_id[-5]}\n" for image_id in ids)
    (first / "suggestions.csv").write_text(f"id,label,correct_label\n{lines}")
    run_cli("train", f"--from={first}", f"--labels={first}/suggestions.csv", f"--workdir={second}")
    assert all(row["id"][-5] == row["label"] for row in read_csv_rows(second / "labels.csv"))


def test_warm_start_learns_a_new_class_from_a_new_source(run_cli, photo_directory, tmp_path):
    first, second, more = tmp_path / "first", tmp_path / "second", tmp_path / "more"
    run_cli("train", photo_directory, f"--workdir={first}", *make_small_flags())
    source_files = read_directory(first)
    for name in "ad":
        (more / name).mkdir(parents=True)
    for index, image in enumerate(make_stripes(16, 3, classes=4)[0][3::4]):
        Image.fromarray(image).save(more / ("d" if index else "") / f"{index}d.png")
    shutil.copy(photo_directory / "unlabelled/12a.png", more / "a/renamed.png")

    _, log = run_cli("train", more, f"--from={first}", f"--workdir={second}")
    assert "a (5), b (4), c (4), d (3)" in log
    labels = {row["id"]: row["label"] for row in read_csv_rows(second / "labels.csv")}
    assert labels["more/0d.png"] == "d"
    assert "unlabelled/12a.png" not in labels
    assert read_directory(first) == source_files


def test_restored_config_keeps_the_shipped_threshold_as_a_default(trained_workdir):
    config = build_warm_start_config(trained_workdir, None, {})
    assert config.base == "default"
    assert isinstance(config.select.threshold, DefaultThreshold)
