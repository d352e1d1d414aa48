"""Decoding images: orientation, bit depth and arrays."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import limbwise
from limbwise.media.images import list_images, load_image, read_image, read_image_size, read_reduced

STORED = Path(__file__).parents[2] / "stored"
UPRIGHT = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    6: lambda image: np.rot90(image, -1),
    8: np.rot90,
}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("suffix", [".avif", ".jpg", ".png", ".webp", ".tif"])
def test_orientation_is_applied_once(tmp_path, suffix, orientation):
    stored = np.zeros((40, 64, 3), np.uint8)
    stored[:16, :32] = 255
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path := tmp_path / f"image{suffix}", exif=exif)
    expected = UPRIGHT[orientation](stored)
    assert read_image_size(path) == expected.shape[1::-1]
    assert np.abs(read_image(path) - expected.astype(int)).mean() < 3
    assert np.abs(read_reduced(path, 0.3, 8)[0] - expected[::2, ::2].astype(int)).mean() < 4


def test_a_truncated_avif_is_refused():
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(content := io.BytesIO(), "AVIF")
    with pytest.raises(limbwise.LimbwiseError, match="truncated"):
        load_image(content.getvalue()[:-500])


def test_grey_arrays_are_images_and_videos_are_named(tmp_path):
    model = limbwise.load(STORED / "rcnn-v2")
    grey = cv2.imread(STORED / "scene.png", 0)
    expected = model.predict(np.dstack([grey] * 3), 1, 0)[0].keypoints
    for array in (grey, grey[..., None], grey.astype(np.uint16) << 8):
        np.testing.assert_array_equal(model.predict(array, 1, 0)[0].keypoints, expected)
    (tmp_path / "clip.MP4").write_bytes(b"frames")
    with pytest.raises(limbwise.LimbwiseError, match="is a video"):
        model.predict(tmp_path / "clip.MP4")


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.99])
def test_a_truncated_jpeg_is_refused(scenes, tmp_path, size_fraction):
    content = (scenes / "lsp/images/im0001.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(content[: int(size_fraction * len(content))])
    with pytest.raises(limbwise.LimbwiseError, match=r"cut\.jpg is truncated"):
        read_image(tmp_path / "cut.jpg")


def test_listing_is_recursive_and_skips_hidden_and_other_files(tmp_path):
    for name in ("B.JPG", "é a.png", "deep/c.jpeg", "._B.JPG", ".cache/d.jpg", "Thumbs.db"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["B.JPG", "c.jpeg", "é a.png"]
