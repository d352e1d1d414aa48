"""Damaged or outdated cache entries are recomputed."""

import io
import os
from contextlib import nullcontext
from pathlib import PurePosixPath

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import torch

from limbwise.runtime import manifest
from limbwise.runtime.cache import Stage, StageCache
from limbwise.runtime.storage import RemotePath, write_file
from limbwise.trainers.network.checkpoints import Checkpoints

STAGE = Stage("first-stage", 1)
NEXT_STAGE = Stage("second", 1)
scipy.io.savemat(MATLAB := io.BytesIO(), {"boxes": np.ones((50, 4))})
FILES = {
    "0.safetensors": safetensors.numpy.save({"a": np.ones(100)}),
    "1.mat": MATLAB.getvalue(),
    "images/2.jpg": b"x" * 500,
}
DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:-40] + bytes(40)),
    "missing": lambda path: path.unlink(),
}


@pytest.fixture(params=["directory", "object store"])
def cache(request, tmp_path):
    if request.param == "directory":
        return StageCache(tmp_path)
    root = RemotePath(tmp_path.as_uri(), PurePosixPath(), tmp_path / "mirror")

    def create_directories(directory):  # Unlike S3, pyarrow's local filesystem needs them.
        (tmp_path / directory.name / "images").mkdir(parents=True, exist_ok=True)
        return nullcontext()

    return StageCache(root, create_directories)


def run_stage(cache, stage=STAGE, inputs=(), interrupt=False):
    """The directory's name, and the files that this call had to write."""
    written = []

    def write_missing_files(directory):
        for name, content in FILES.items():
            if not (directory / name).exists():
                write_file(directory / name, content)
                written.append(name)
        if interrupt:
            raise KeyboardInterrupt

    return cache.run(stage, inputs, write_missing_files).name, written


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["0.safetensors", "images/2.jpg"])
def test_only_a_damaged_file_is_recomputed(cache, tmp_path, name, damage):
    directory = tmp_path / run_stage(cache)[0]
    DAMAGE[damage](directory / name)
    if isinstance(cache.root, RemotePath) and damage == "zeroed":
        os.utime(directory / name, (1, 1))  # The clock may not have advanced since the write.
    assert run_stage(cache)[1] == [name]
    assert (directory / name).read_bytes() == FILES[name]
    assert cache.run(STAGE, (), pytest.fail).name == directory.name


@pytest.mark.parametrize("damage", ["truncated", "empty", "zeroed"])
def test_a_damaged_manifest_invalidates_every_file(cache, tmp_path, damage):
    DAMAGE[damage](tmp_path / run_stage(cache)[0] / "done")
    assert run_stage(cache)[1] == list(FILES)


@pytest.mark.parametrize("damage", ["truncated", "empty"])
@pytest.mark.parametrize("name", ["0.safetensors", "1.mat"])
def test_an_unfinished_stage_resumes_without_its_truncated_shard(cache, tmp_path, name, damage):
    with pytest.raises(KeyboardInterrupt):
        run_stage(cache, interrupt=True)
    DAMAGE[damage](tmp_path / cache.get_directory(STAGE, ()).name / name)
    assert run_stage(cache)[1] == [name]


def test_a_large_stage_hashes_only_files_that_were_touched(tmp_path, monkeypatch):
    cache = StageCache(tmp_path)
    hashed = []
    path = tmp_path / run_stage(cache)[0] / "1.mat"
    change_time = path.stat().st_ctime_ns
    compute_checksum = manifest._compute_checksum
    while path.stat().st_ctime_ns == change_time:
        path.touch()
    monkeypatch.setattr(manifest, "_ALWAYS_VERIFIED_BYTES", 0)
    monkeypatch.setattr(
        manifest, "_compute_checksum", lambda path: hashed.append(path) or compute_checksum(path)
    )
    cache.run(STAGE, (), pytest.fail)
    assert hashed == [path]


@pytest.mark.parametrize(("weights", "expected"), [(b"old", []), (b"new", list(FILES))])
def test_later_stages_follow_a_recomputed_stage_that_gives_other_files(tmp_path, weights, expected):
    cache = StageCache(tmp_path)
    first = cache.run(STAGE, (), lambda directory: write_file(directory / "weights", b"old"))
    run_stage(cache, NEXT_STAGE, [3, [first.name]])
    (first / "weights").unlink()
    cache.run(STAGE, (), lambda directory: write_file(directory / "weights", weights))
    assert run_stage(cache, NEXT_STAGE, [3, [first.name]])[1] == expected


def create_training_state():
    network = torch.nn.Linear(64, 64)
    return network, torch.optim.SGD(network.parameters())


def test_discarding_the_checkpoint_keeps_the_stage_reusable(tmp_path):
    cache = StageCache(tmp_path)
    directory = cache.run(
        STAGE, (), lambda path: Checkpoints(path).save(*create_training_state(), {})
    )
    Checkpoints(directory).discard()
    assert cache.run(STAGE, (), pytest.fail) == directory


@pytest.mark.parametrize("damage", [*DAMAGE, "zeroed tensor"])
def test_a_damaged_checkpoint_falls_back_to_the_earlier_one(tmp_path, damage):
    earlier, later, restored = (create_training_state() for _ in range(3))
    Checkpoints(tmp_path / "earlier").save(*earlier, {10: {"loss": 2.0}})
    checkpoints = Checkpoints(tmp_path / "later", [tmp_path / "earlier"])
    checkpoints.save(*later, {20: {"loss": 1.0}})
    path = tmp_path / "later/checkpoint.pt"
    if damage == "zeroed tensor":
        row = later[0].weight[5].detach().numpy().tobytes()
        path.write_bytes(path.read_bytes().replace(row, bytes(len(row))))
    else:
        DAMAGE[damage](path)
    assert checkpoints.restore(*restored) == {10: {"loss": 2.0}}
    torch.testing.assert_close(restored[0].weight, earlier[0].weight)
