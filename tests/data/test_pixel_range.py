from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import make_stripes

from ssl_cotrain import UserError
from ssl_cotrain.data.pixel_range import (
    PixelRange,
    convert_to_uint8,
    fit_pixel_range,
    summarize_pixels,
)

IMAGES, LABELS = make_stripes(24)


def fit_range(images):
    return fit_pixel_range([np.array([summarize_pixels(image) for image in images])])


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (IMAGES / 255, (0, 1)),
        (IMAGES / 127.5 - 1, (-1, 1)),
        (IMAGES.astype(float), (0, 255)),
        (IMAGES.astype(np.int64) // 16, (0, 255)),
        (IMAGES * np.uint16(257), (0, 65535)),
        (IMAGES + np.uint16(900), (900, 1155)),
        (IMAGES / 25_500, (0, 0.01)),
    ],
)
def test_range_is_a_standard_one_only_if_the_data_fills_it(images, expected):
    assert fit_range(images) == pytest.approx(expected)


@pytest.mark.parametrize("outlier", [np.s_[0], np.s_[:, 0, 0]], ids=["image", "hot pixel"])
def test_outlier_does_not_compress_the_range(outlier):
    images = IMAGES + np.uint16(900)
    images[outlier] = 65535
    assert fit_range(images).high < 1200


@pytest.mark.parametrize(
    "pixel_range", [None, PixelRange(0, 1), PixelRange(0, 255), PixelRange(3, 900)]
)
@pytest.mark.parametrize(
    ("images", "bright_value"),
    [(IMAGES / 255, 1.01), (IMAGES / 255, 200), (IMAGES.astype(np.uint16), 60_000)],
)
def test_conversion_is_independent_of_the_batch(pixel_range, images, bright_value):
    modified = images.copy()
    modified[0, 0, 0] = bright_value
    expected = convert_to_uint8(images, pixel_range)[1:]
    np.testing.assert_array_equal(convert_to_uint8(modified, pixel_range)[1:], expected)


@pytest.mark.parametrize("pixel_range", [None, PixelRange(0, 1), PixelRange(0, 255)])
@pytest.mark.parametrize("scale", [1, 255])
def test_model_of_a_usual_range_takes_both_usual_ranges(pixel_range, scale):
    np.testing.assert_array_equal(convert_to_uint8(IMAGES / scale, pixel_range), IMAGES)


def test_model_of_8_bit_images_rejects_other_ranges():
    with pytest.raises(UserError, match="0-1 or 0-255"):
        convert_to_uint8(IMAGES / 127.5 - 1, None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint16, np.int32])
def test_tiffs_share_one_range_that_later_runs_keep(load_run, dtype):
    def write_tiffs(directory, images):
        for index, image in enumerate(images):
            path = Path(directory, "ab"[index % 2], f"{index:02}.tif")
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, image)

    write_tiffs("data", IMAGES.astype(dtype) * 2 + 300)
    write_tiffs("more", IMAGES[:2].astype(dtype) + 700)
    dataset = load_run(workdir="run").dataset
    np.testing.assert_array_equal(dataset.train.values[0, ..., 0], IMAGES[0])
    assert (
        load_run("more", start_from="run").dataset.pixel_range == dataset.pixel_range == (300, 810)
    )
