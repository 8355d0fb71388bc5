"""What counts as an image under a directory, and what is reported as ignored."""

import os
from pathlib import Path

import pytest
from PIL import Image

from ssl_cotrain import UserError
from ssl_cotrain.data import image_directory


def test_system_files_and_workdirs_are_no_data(write_images, load_run):
    write_images("data", "cat/0.png dog/0.png")
    expected = load_run().dataset.compute_digest()
    write_images("data", ".DS_Store cat/Thumbs.db cat/._0.png __MACOSX/cat/0.png .trash/0.png")
    write_images("data/run", ".lock config.json plot.png")
    assert load_run().dataset.compute_digest() == expected


@pytest.mark.parametrize("name", ["scan", "scan.001", "photo.jpg_large"])
def test_image_without_a_known_extension_is_read(write_images, name):
    write_images("data", name)
    Path("data/LICENSE").write_text("Not an image.")
    scan = image_directory.scan_directory(Path("data"))
    assert scan == ([name], {image_directory.OTHER_FILES: ["LICENSE"]})


def test_entries_that_cannot_be_used_are_counted_in_warnings(write_images, load_run, caplog):
    write_images("data", "cat/0.png dog/0.png dog/1.nef")
    Path("data/horse").symlink_to("nowhere")
    Path("data/cat/loop").symlink_to("..")
    os.mkfifo("data/pipe.png")
    load_run()
    assert "Ignored 2 broken or circular links: cat/loop, horse." in caplog.text
    assert "dog/1.nef" in caplog.text
    assert "pipe.png" in caplog.text


def test_unreadable_pool_image_is_skipped(write_images, load_run, caplog):
    write_images("data", "cat/0.png dog/0.png")
    Path("data/truncated.png").write_bytes(Path("data/cat/0.png").read_bytes()[:45])
    assert load_run().dataset.skipped_ids == ("truncated.png",)
    assert "truncated.png" in caplog.text


def test_unreadable_labeled_image_is_rejected(write_images, load_run):
    write_images("data", "cat/0.png dog/0.png")
    Path("data/cat/link.png").symlink_to("nowhere.png")
    with pytest.raises(UserError, match=r"labelled image cat/link\.png"):
        load_run()


def test_image_above_the_pixel_limit_is_rejected_by_its_header(write_images, load_run):
    write_images("data", "cat/0.png dog/0.png")
    Image.new("1", (16_000, 16_000)).save("data/cat/huge.png")
    with pytest.raises(UserError, match="exceeds limit"):
        load_run()
