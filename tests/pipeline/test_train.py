import shutil

import numpy as np
import pytest
from helpers import (
    make_small_config,
    make_small_flags,
    make_stripes,
    read_csv_rows,
    read_directory,
    read_result_json,
)

from ssl_cotrain.pipeline.run_plan import plan_run
from ssl_cotrain.pipeline.stages import train_model

X, Y = make_stripes(60)
PARTIAL_LABELS = np.where(np.arange(60) < 12, Y, -1)


@pytest.fixture
def write_npz(tmp_path):
    def write_arrays(**arrays):
        np.savez(tmp_path / "data.npz", **{"x_train": X, "y_train": PARTIAL_LABELS, **arrays})
        return tmp_path / "data.npz"

    return write_arrays


@pytest.mark.parametrize("shape", [(1, 256, 1), (96, 64, 3)])
def test_train_accepts_any_image_shape_with_fifty_classes(write_npz, shape):
    images = np.random.default_rng(0).integers(0, 256, (100, *shape), np.uint8)
    config = make_small_config(
        "supervised",
        write_npz(x_train=images, y_train=np.arange(100) % 50),
        data__image_size=None,
        train__steps=2,
        train__optimizer="sgd",
    )
    assert train_model(plan_run(config)).model.predict_proba(images[:3]).shape == (3, 50)


def test_an_empty_pool_and_leaked_test_images_are_reported(run_cli, write_npz, tmp_path):
    out, err = run_cli(
        "train",
        write_npz(y_train=Y, x_test=X[:7], y_test=Y[:7]),
        f"--workdir={tmp_path}/run",
        *make_small_flags(),
    )
    assert "The pool is empty" in err
    assert "7 test images are also training images" in out
    assert read_result_json(tmp_path / "run")["pseudo_coverage"] is None
    assert read_csv_rows(tmp_path / "run" / "labels.csv") == []


def test_dry_run_writes_no_workdir_and_loads_no_weights(run_cli, photo_directory, tmp_path):
    backbone = "--config.model.backbone=nobody/missing-weights"
    output, _ = run_cli(
        "train", photo_directory, backbone, "--dry-run", f"--workdir={tmp_path}/run"
    )
    assert "Pool: 48" in output
    assert "Estimated time: 1 minute" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["labels.csv", "model.safetensors", "report.html"])
def test_deleted_output_is_written_again(run_cli, npz_path, trained_workdir, tmp_path, name):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    (workdir / "review.csv").write_text("id,label,correct_label\n12,0,0\n")
    expected = read_directory(workdir)
    (workdir / name).unlink()
    run_cli("train", npz_path, f"--workdir={workdir}", *make_small_flags())
    assert read_directory(workdir) == expected
