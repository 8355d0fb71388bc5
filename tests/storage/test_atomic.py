import os

import pytest

from ssl_cotrain import UserError
from ssl_cotrain.storage import atomic


def test_failed_write_leaves_only_the_old_content(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic.atomic_write(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_writers_with_one_process_id_do_not_collide(tmp_path):
    with atomic.atomic_write(tmp_path / "file") as temporary:
        temporary.write_text("outer")
        atomic.write_text(tmp_path / "file", "inner")
    assert (tmp_path / "file").read_text() == "outer"


def test_output_is_written_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    atomic.write_output(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "text"


def test_output_is_written_through_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        atomic.write_output(tmp_path / "pipe", b"bytes")
        assert reader.read() == b"bytes"


def test_directory_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="not a regular file"):
        atomic.write_output(tmp_path, "text")
