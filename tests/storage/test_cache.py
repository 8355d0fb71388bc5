import os

import numpy as np
import pytest

from ssl_cotrain.storage import cache

ENTRY_BYTES = 6_000


@pytest.fixture(autouse=True)
def entry_directory(tmp_path, monkeypatch):
    """A cache with room for two entries."""
    monkeypatch.setenv("SSL_COTRAIN_CACHE", str(tmp_path))
    monkeypatch.setenv("SSL_COTRAIN_CACHE_GB", str(2.5 * ENTRY_BYTES / 2**30))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def create_entry(name, size=ENTRY_BYTES):
    return cache.load_or_create_array(name, size, lambda: np.ones((2, size // 2), np.uint8))


def test_cache_stays_within_its_cap(entry_directory):
    for name in "abc":
        create_entry(name)
    assert len(list(entry_directory.iterdir())) == 2


@pytest.mark.parametrize(
    "name", ["scans.tar", "a.npy", "features-final.npy", "model.safetensors", ".x.partial"]
)
def test_user_file_is_neither_evicted_nor_replaced(entry_directory, name):
    path, content = entry_directory / name, bytes(5 * ENTRY_BYTES)
    path.write_bytes(content)
    os.utime(path, (0, 0))
    create_entry("a")
    assert path.read_bytes() == content


def test_entry_above_the_cap_is_kept_only_while_in_use(entry_directory):
    view = create_entry("large", 5 * ENTRY_BYTES)[10:]
    create_entry("a")
    assert list(entry_directory.glob("large-*"))
    del view
    create_entry("b")
    assert not list(entry_directory.glob("large-*"))


@pytest.mark.parametrize("offset", [20, 3 * 2**20])
def test_corrupt_entry_is_recomputed(entry_directory, offset, caplog):
    create_entry("a", 3 * 2**20)
    with next(entry_directory.iterdir()).open("rb+") as file:
        file.seek(offset)
        file.write(b"\x07")
    assert (create_entry("a", 3 * 2**20) == 1).all()
    assert "corrupt" in caplog.text
