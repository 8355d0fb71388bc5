"""`.npz` and `.npy` files."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import make_small_config, make_stripes

import ssl_cotrain
from ssl_cotrain import UserError
from ssl_cotrain.storage import limits

X, Y = make_stripes(60)
FEW_LABELS = np.where(np.arange(60) < 12, Y, -1)


def save_arrays(**arrays):
    np.savez("data.npz", **{"x_train": X, "y_train": FEW_LABELS, **arrays})
    return "data.npz"


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": np.where(X[0, 0, 0] == X, np.nan, X)}, "NaN"),
        ({"x_train": X[:, 0, 0]}, "shape"),
        ({"x_train": np.zeros((60, 13, 20, 24))}, "channels last"),
        ({"y_train": FEW_LABELS.astype(np.uint8)}, "unsigned"),
        ({"y_train": FEW_LABELS[1:]}, "one label for each"),
        ({"y_train": FEW_LABELS + 0.5}, "integers"),
        ({"y_train": np.minimum(FEW_LABELS, 0)}, "one class"),
        ({"y_train": FEW_LABELS.astype(object)}, "never unpickled"),
        ({"y_train": np.ones((60, 3))}, "not one-hot"),
        ({"train_images": X}, "both train_images and x_train"),
        ({"x_unlabeled": X / 255}, "equal rows"),
    ],
)
def test_invalid_array_is_rejected(load_run, arrays, cause):
    with pytest.raises(UserError, match=cause):
        load_run(save_arrays(**arrays))


def test_truncated_file_is_rejected(load_run):
    Path("part.npz").write_bytes(Path(save_arrays()).read_bytes()[:999])
    with pytest.raises(UserError, match=r"not a readable \.npz"):
        load_run("part.npz")


def test_header_that_overstates_the_size_is_rejected(load_run):
    header = {"shape": (10**9, 28, 28), "descr": "u1", "fortran_order": False}
    with zipfile.ZipFile("data.npz", "w") as archive, archive.open("x_train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="shorter than its header"):
        load_run("data.npz")


@pytest.mark.parametrize("limit", ["NPZ_BYTES", "CLASSES"])
def test_input_above_a_limit_is_rejected(load_run, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UserError, match="above the limit of 2"):
        load_run(save_arrays())


@pytest.mark.parametrize(
    "arrays",
    [
        *({"x_train": x} for x in (X / 255, X / 127.5 - 1, X.astype(np.float32), X.astype(int))),
        *({"x_train": x} for x in (X[..., None], X[:, None], np.asfortranarray(X))),
        {"y_train": FEW_LABELS[:, None] == np.arange(3)},
        {"y_train": np.where(FEW_LABELS < 0, np.nan, Y)},
        {"x_train": X[:12], "y_train": Y[:12], "x_unlabeled": X[12:]},
    ],
)
def test_equivalent_arrays_are_the_same_data(load_run, arrays):
    expected = load_run(save_arrays()).dataset.compute_digest()
    assert load_run(save_arrays(**arrays)).dataset.compute_digest() == expected


@pytest.mark.parametrize(
    ("images_key", "labels_key"),
    [("{}_images", "{}_labels"), ("X_{}", "Y_{}"), ("{}X", "{}Y"), ("{}_data", "{}_targets")],
)
def test_published_keys_are_splits(load_run, images_key, labels_key):
    arrays = {}
    for split, count in (("train", 12), ("val", 6), ("test", 3)):
        arrays |= {images_key.format(split): X[:count], labels_key.format(split): Y[:count, None]}
    np.savez("data.npz", **arrays)
    dataset = load_run("data.npz").dataset
    assert [len(images.ids) for images in (dataset.train, dataset.validation, dataset.test)] == [
        12,
        6,
        3,
    ]


def test_unused_array_is_named_in_a_warning(load_run, caplog):
    load_run(save_arrays(x_extra=X, y_test=Y))
    assert "x_extra, y_test" in caplog.text


def test_unknown_keys_are_listed(load_run):
    np.savez("data.npz", X, Y)
    with pytest.raises(UserError, match="arr_0, arr_1"):
        load_run("data.npz")


def test_npy_file_takes_its_labels_from_another(load_run):
    np.save("x.npy", X)
    np.save("y.npy", FEW_LABELS)
    assert load_run("x.npy", labels="y.npy").dataset.labeled_indices.tolist() == list(range(12))


@pytest.mark.parametrize("names", [[3, 7, 100], ["b", "=a", "<c>, d"]])
def test_class_names_are_predicted_as_they_were_written(names):
    labels = np.array([*names, -1])[np.where(np.arange(60) < 3, Y, -1)]
    ssl_cotrain.train(make_small_config(source=save_arrays(y_train=labels)), "run")
    assert ssl_cotrain.load("run").predict(X[:6]).tolist() == names * 2
