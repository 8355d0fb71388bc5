import numpy as np
from sklearn.datasets import load_digits

from ssl_cotrain.data import sources
from ssl_cotrain.storage import cache


def test_digits_are_those_of_scikit_learn(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_COTRAIN_CACHE", str(tmp_path))
    sources._list_digits()
    [path] = cache.get_entry_path("").glob("digits-*.npy")
    pixels, labels = load_digits(return_X_y=True)
    expected = np.column_stack([np.round(pixels * 255 / 16), labels])
    assert sorted(np.load(path).tolist()) == sorted(expected.tolist())
