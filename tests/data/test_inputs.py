from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ssl_cotrain import UserError
from ssl_cotrain.data.dataset import read_images
from ssl_cotrain.data.inputs import list_inputs

SHAPE = (8, 6, 3)
IMAGES = np.random.default_rng(0).integers(0, 256, (3, *SHAPE), np.uint8)
NAMES = ["0.png", "1.png", "2.png"]


def read_inputs(images, shape=SHAPE):
    return np.concatenate(
        [read_images(listing, shape)[0].values for listing in list_inputs(images, shape)]
    )


@pytest.fixture(autouse=True)
def image_files(working_directory):
    for name, image in zip(NAMES, IMAGES, strict=True):
        Image.fromarray(image).save(name)
    np.save("one.npy", IMAGES[0])


@pytest.mark.parametrize(
    "image",
    [
        IMAGES[0],
        IMAGES[0] / 255,
        IMAGES[0].tolist(),
        np.dstack([IMAGES[0], np.full(SHAPE[:2], 255, np.uint8)]),
        Image.fromarray(IMAGES[0]),
        "0.png",
        Path("0.png"),
        "one.npy",
    ],
    ids=lambda image: type(image).__name__,
)
def test_single_image_is_one_input(image):
    np.testing.assert_array_equal(read_inputs(image), IMAGES[:1])


@pytest.mark.parametrize(
    "make_images",
    [
        lambda: IMAGES,
        lambda: IMAGES.transpose(0, 3, 1, 2),
        lambda: list(IMAGES),
        lambda: map(Image.fromarray, IMAGES),
        lambda: np.array(NAMES),
        lambda: ("0.png", Image.fromarray(IMAGES[1]), IMAGES[2]),
        lambda: ".",
    ],
)
def test_several_images_keep_their_order(make_images):
    np.testing.assert_array_equal(read_inputs(make_images()), IMAGES)


def test_arrays_may_differ_in_size():
    assert read_inputs([IMAGES[0], np.zeros((20, 30), np.uint8)]).shape == (2, *SHAPE)


def test_gray_batch_is_told_from_one_gray_image():
    assert len(read_inputs(IMAGES[..., 0])) == 3
    assert len(read_inputs(IMAGES[0, ..., 0])) == 1


def test_single_vector_is_one_input():
    assert read_inputs(np.ones(5), (5,)).shape == (1, 5)


@pytest.mark.parametrize(
    ("images", "cause"), [(IMAGES.reshape(3, -1), "is needed"), ([], "empty"), ("no.png", "exist")]
)
def test_input_that_is_no_image_is_rejected(images, cause):
    with pytest.raises(UserError, match=cause):
        read_inputs(images)
