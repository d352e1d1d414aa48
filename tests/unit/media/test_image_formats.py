"""Images as cameras and editors save them."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from limbwise.errors import LimbwiseError
from limbwise.media import images
from limbwise.media.images import read_image, read_image_size, read_reduced

PATTERN = np.kron(
    np.array(
        [[[200, 40, 40], [40, 200, 40], [40, 40, 200]], [[30] * 3, [128] * 3, [220] * 3]], np.uint8
    ),
    np.ones((16, 16, 1), np.uint8),
)


def sample_centres(image):
    return image[8::16, 8::16].astype(int)


@pytest.mark.parametrize("suffix", [".JPG", ".png"])
@pytest.mark.parametrize("orientation", [1, 2, 3, 6, 8])
def test_exif_rotation_is_applied_as_a_viewer_does(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a b é{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PATTERN).save(path, exif=exif, quality=98)
    shown = ImageOps.exif_transpose(Image.open(path))
    assert read_image_size(path) == shown.size
    np.testing.assert_allclose(
        sample_centres(read_image(path)), sample_centres(np.array(shown)), atol=3
    )
    np.testing.assert_allclose(
        read_reduced(path, 0.3, 16)[0][4::8, 4::8], sample_centres(np.array(shown)), atol=6
    )


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".jpg"),
        ("LA", ".png"),
        ("P", ".png"),
        ("RGBA", ".png"),
        ("CMYK", ".jpg"),
        ("CMYK", ".tif"),
        ("RGB", ".webp"),
        ("RGB", ".avif"),
    ],
)
def test_every_colour_mode_becomes_rgb(tmp_path, mode, suffix):
    saved = Image.fromarray(PATTERN).convert(mode)
    saved.save(tmp_path / f"a{suffix}", **({"quality": 98} if suffix != ".tif" else {}))
    expected = np.array(saved.convert("RGB"))
    np.testing.assert_allclose(
        sample_centres(read_image(tmp_path / f"a{suffix}")), sample_centres(expected), atol=4
    )


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    for name, deep in (("colour", PATTERN[..., ::-1]), ("grey", PATTERN[..., 0])):
        cv2.imwrite(tmp_path / f"{name}{suffix}", deep.astype(np.uint16) * 257)
    np.testing.assert_allclose(read_image(tmp_path / f"colour{suffix}"), PATTERN, atol=1)
    np.testing.assert_allclose(
        read_image(tmp_path / f"grey{suffix}")[..., 1], PATTERN[..., 0], atol=1
    )


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = bytearray(images.encode_image(PATTERN, ".png"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "bomb.png").write_bytes(content)
    with pytest.raises(LimbwiseError, match=r"bomb\.png has more than 250 megapixels"):
        read_image(tmp_path / "bomb.png")


def test_a_huge_file_and_heif_are_refused_by_name(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)
    (tmp_path / "phone.HEIC").touch()
    for path, message in zip(
        images.list_images(tmp_path), ("larger than 1 GiB", "Convert it to JPEG"), strict=True
    ):
        with pytest.raises(LimbwiseError, match=message):
            read_image(path)
