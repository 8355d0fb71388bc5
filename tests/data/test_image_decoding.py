from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from ssl_cotrain import UserError
from ssl_cotrain.data import image_decoding, image_io
from ssl_cotrain.data.image_decoding import decode_image, read_header
from ssl_cotrain.data.pixel_range import PixelRange

UPRIGHT = np.zeros((24, 16, 3), np.uint8)
UPRIGHT[:12], UPRIGHT[12:, :8] = 255, 128
IMAGE = Image.fromarray(UPRIGHT)
BANDS = np.random.default_rng(0).integers(0, 256, (24, 16, 13)).astype(np.uint16)


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def save_rotated(path):
    IMAGE.transpose(Image.Transpose.ROTATE_90).save(path, exif=make_exif(6))


def save_transparent(path):
    rgba = np.dstack([UPRIGHT, np.full((24, 16), 255, np.uint8)])
    rgba[:12] = 0  # A viewer shows white there.
    Image.fromarray(rgba).save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("phone.JPG", save_rotated),
        ("phone.tiff", save_rotated),
        ("phone.heic", lambda path: pillow_heif.from_pillow(IMAGE).save(path)),
        ("transparent.png", save_transparent),
        ("large.webp", IMAGE.resize((160, 240), 0).save),
        ("palette.gif", IMAGE.quantize(4).save),
        ("print.jpg", IMAGE.convert("CMYK").save),
        ("archive.jp2", IMAGE.save),
        ("16_bit.png", Image.fromarray(UPRIGHT[..., 0].astype(np.uint16) * 257).save),
        (
            "16_bit.tif",
            lambda path: tifffile.imwrite(path, UPRIGHT * np.uint16(257), compression="lzw"),
        ),
    ],
)
def test_image_is_read_as_a_viewer_shows_it(name, save):
    save(name)
    header = read_header(Path(name))
    assert header.height > header.width
    assert np.abs(decode_image(Path(name), UPRIGHT.shape) - UPRIGHT.astype(int)).mean() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_orientation_matches_pillow(orientation, dtype):
    pixels = BANDS[:16, :, 0].astype(dtype)
    Image.fromarray(pixels).save("photo.png", exif=make_exif(orientation))
    with Image.open("photo.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(decode_image(Path("photo.png"), (16, 16, 1))[..., 0], expected)


def test_rotated_photo_with_a_mistyped_tag_is_read():
    exif = make_exif(6)
    exif[ExifTags.Base.Make] = "text"
    # The string keeps its type, but becomes XResolution, which must be a rational number.
    mistyped = exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")
    IMAGE.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=mistyped)
    assert np.abs(decode_image(Path("photo.jpg"), UPRIGHT.shape) - UPRIGHT.astype(int)).mean() < 6


@pytest.mark.parametrize("level", [0, 255])
def test_drawing_on_transparency_is_visible(level):
    alpha = np.eye(8, dtype=np.uint8) * 255
    Image.fromarray(np.dstack([np.full_like(alpha, level), alpha])).save("drawing.png")
    expected = np.where(alpha, level, 255 - level)
    np.testing.assert_array_equal(decode_image(Path("drawing.png"), (8, 8, 1))[..., 0], expected)


def test_dim_16_bit_color_png_keeps_its_levels():
    Path("dim.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(BANDS[..., :3])))
    decoded = decode_image(Path("dim.png"), (24, 16, 3), PixelRange(0, 255))
    np.testing.assert_array_equal(decoded, BANDS[..., :3])


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (BANDS, {"planarconfig": "contig"}),
        (BANDS, {}),
        (BANDS.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (BANDS.transpose(2, 0, 1).astype(np.uint8), {"metadata": None}),
    ],
    ids=["interleaved", "array", "planar", "pages"],
)
def test_bands_and_pages_of_a_tiff_are_channels(pixels, options):
    tifffile.imwrite("bands.tif", pixels, photometric="minisblack", **options)
    assert image_io.ImageList([Path("bands.tif")]).get_shape() == BANDS.shape
    np.testing.assert_array_equal(
        decode_image(Path("bands.tif"), BANDS.shape, PixelRange(0, 255)), BANDS
    )


def test_tiff_of_several_pictures_is_rejected():
    IMAGE.save("pages.tif", save_all=True, append_images=[IMAGE])
    with pytest.raises(UserError, match="not one"):
        decode_image(Path("pages.tif"), UPRIGHT.shape)


def test_truncated_files_of_any_format_raise_only_decode_errors():
    tifffile.imwrite(
        "whole.tif", BANDS, planarconfig="contig", photometric="minisblack", compression="lzw"
    )
    pillow_heif.from_pillow(IMAGE).save("whole.heic")
    for name in ("whole.tif", "whole.heic"):
        content = Path(name).read_bytes()
        for length in range(0, len(content) - 40, len(content) // 20):
            Path("part").write_bytes(content[:length])
            with pytest.raises(image_decoding.DECODE_ERRORS):
                decode_image(Path("part"), BANDS.shape if name.endswith("tif") else UPRIGHT.shape)


def test_lack_of_memory_is_a_user_error(monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    IMAGE.save("photo.png")
    monkeypatch.setattr(image_io, "decode_image", raise_memory_error)
    with pytest.raises(UserError, match=r"not enough memory to decode photo\.png"):
        image_io.ImageList([Path("photo.png")]).read_values(UPRIGHT.shape)
