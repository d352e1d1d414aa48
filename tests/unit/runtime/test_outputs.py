"""Output files never replace users' files, and only abandoned temporary files are removed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import limbwise
from limbwise.errors import LimbwiseError
from limbwise.media.images import encode_image, read_image
from limbwise.runtime.outputs import stage_output, write_output

MODEL = Path(__file__).parents[2] / "stored/rcnn-v1"
IMAGE = MODEL.parent / "scene.png"
WRITER_SCRIPT = """
import sys
from pathlib import Path
from limbwise.runtime.files import write_atomically

out = Path(sys.argv[1])
with (
    write_atomically(out / "overlays/other.mp4") as file,
    write_atomically(out / "model") as directory,
):
    file.write_text("partial")
    directory.mkdir()
    (directory / "weights").write_text("partial")
    print("writing", flush=True)
    sys.stdin.read()
"""


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def list_overlays(directory):
    return sorted(path.name for path in (directory / "overlays").iterdir())


@pytest.fixture
def directory(tmp_path):
    for name in ("a.png", "b.png"):
        shutil.copy(IMAGE, tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp", ".tif", ".avif"])
def test_image_output_is_readable_and_replaceable(tmp_path, suffix):
    path = tmp_path / f"sheet{suffix}"
    for value in (50, 200):
        write_output(path, encode_image(np.full((32, 32, 3), value, np.uint8), suffix))
        np.testing.assert_allclose(read_image(path), value, atol=3)
        np.testing.assert_allclose(np.array(Image.open(path)), value, atol=3)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["unrelated", "edited", "renamed", "link", "directory"])
def test_write_output_refuses_a_user_file(tmp_path, kind):
    original = tmp_path / "page.html"
    path = tmp_path / "user.html"
    write_output(original, b"<p>first</p>")
    if kind == "unrelated":
        path.write_text("user content")
    elif kind == "edited":
        path = original
        path.write_bytes(path.read_bytes().replace(b"first", b"final"))
    elif kind == "renamed":
        original.rename(path)
    elif kind == "link":
        path.symlink_to(original)
    else:
        path.mkdir()
    expected = read_tree(tmp_path)
    with pytest.raises(LimbwiseError, match=f"{path.name} exists and was not replaced"):
        write_output(path, b"<p>second</p>")
    assert read_tree(tmp_path) == expected


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    path = tmp_path / "predictions.json"
    with pytest.raises(LimbwiseError, match="was not replaced"), stage_output(path) as temporary:
        temporary.write_text("[]")
        path.write_text("user content")
    assert read_tree(tmp_path) == {path: b"user content"}


@pytest.mark.parametrize("name", ["predictions.json", "overlays/b.jpg", "overlays"])
def test_predict_refuses_before_loading_the_model(directory, name):
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text("user content")
    expected = read_tree(directory)
    with pytest.raises(LimbwiseError, match=f"{name} .*another --out"):
        limbwise.predict(directory / "no-model", list(directory.glob("*.png")), directory)
    assert read_tree(directory) == expected


def test_predict_replaces_its_output_until_it_is_edited(directory):
    for _ in range(2):
        result = limbwise.predict(MODEL, directory, directory, max_people=1, min_score=-np.inf)
        assert (result.images, result.people, result.images_without_people) == (2, 2, 0)
    assert len(json.loads(result.predictions.read_text())) == 2
    edited = result.predictions.read_bytes().replace(b'"image_id": 1', b'"image_id": 7')
    result.predictions.write_bytes(edited)
    with pytest.raises(LimbwiseError, match=r"predictions\.json exists"):
        limbwise.predict(MODEL, directory, directory)
    assert result.predictions.read_bytes() == edited


def test_user_images_in_overlays_are_inputs_and_stale_overlays_are_removed(directory):
    limbwise.predict(MODEL, directory, directory)
    shutil.copy(IMAGE, directory / "overlays/user.png")
    (directory / "b.png").unlink()
    assert limbwise.predict(MODEL, directory, directory).images == 2
    assert list_overlays(directory) == ["a.jpg", "user.jpg", "user.png"]

    with pytest.raises(LimbwiseError, match=r"user\.jpg is an earlier overlay"):
        limbwise.predict(MODEL, [directory / "a.png", directory / "overlays/user.jpg"], directory)
    shutil.copy(directory / "overlays/a.jpg", directory / "overlays/favourite.jpg")
    limbwise.predict(MODEL, directory / "a.png", directory, overlays=False)
    assert list_overlays(directory) == ["favourite.jpg", "user.png"]


def test_images_without_instances_are_counted(directory):
    result = limbwise.predict(MODEL, directory, directory, min_score=np.inf)
    assert (result.images, result.people, result.images_without_people) == (2, 0, 2)
    assert json.loads(result.predictions.read_text()) == []


def test_predict_removes_temporary_files_only_after_their_writer_is_killed(directory):
    user_file = directory / ".partial-notes.txt"
    user_file.touch()
    command = [sys.executable, "-c", WRITER_SCRIPT, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"writing\n"
        temporary_paths = set(directory.rglob(".*"))
        limbwise.predict(MODEL, directory, directory)
        assert set(directory.rglob(".*")) == temporary_paths > {user_file}
        writer.kill()
    limbwise.predict(MODEL, directory, directory)
    assert list(directory.rglob(".*")) == [user_file]
