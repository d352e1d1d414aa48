import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from limbwise.data.synthetic.scenes import write_group_scenes, write_scenes
from tests.helpers import LEARNING, TINY, run_pipeline

# A developer's own cluster, server and home must never receive test runs.
for name in (
    "RAY_ADDRESS",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_REGISTRY_URI",
    "LIMBWISE_HOME",
    "LIMBWISE_STORAGE",
    "LIMBWISE_NODES",
    "SLURM_JOB_NUM_NODES",
):
    os.environ.pop(name, None)
# Without a key of its own, an S3 client would ask a cloud-metadata address for one.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # The other test process needs a core too.
    torch.set_num_threads(1)
    os.environ["OMP_WAIT_POLICY"] = "passive"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that use the same expensive fixture run in the same process."""
    for item in items:
        group = "trained" if "trained" in item.fixturenames else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LIMBWISE_DATA"):
        pytest.skip("LIMBWISE_DATA is not set")
    return Path(os.environ["LIMBWISE_DATA"]).resolve()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A data root of generated images: 10 to train on, 10 to test on, 5 without people."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "lsp", root / "negatives", 20, seed=1)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The scores and the run of a model that has learned enough to find the figures."""
    return run_pipeline(tmp_path_factory.mktemp("trained"), [*TINY, *LEARNING], plots=True)


@pytest.fixture(scope="session")
def model_directory(trained):
    return trained[1].model_directory


@pytest.fixture(scope="session")
def groups(tmp_path_factory):
    """Generated images of several figures as COCO, `coco/`, and again as `stanford40/`."""
    root = tmp_path_factory.mktemp("groups")
    write_group_scenes(root / "coco", 48, seed=1)
    for directory in ("ImageSplits", "XMLAnnotations", "JPEGImages"):
        (root / "stanford40" / directory).mkdir(parents=True)
    for split, theirs in (("train", "train"), ("val", "test")):
        content = json.loads((root / f"coco/annotations/person_keypoints_{split}.json").read_text())
        first = {person["image_id"]: person for person in reversed(content["annotations"])}
        for image_id, person in first.items():
            x, y, width, height = person["bbox"]
            corners = {"xmin": x + 1, "ymin": y + 1, "xmax": x + width, "ymax": y + height}
            box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners.items())
            xml = f"<object><action>{person['actions'][0]}</action><bndbox>{box}</bndbox></object>"
            (root / f"stanford40/XMLAnnotations/s{image_id}.xml").write_text(
                f"<annotation>{xml}</annotation>"
            )
            shutil.copy(
                root / f"coco/{split}/{image_id:06d}.jpg",
                root / f"stanford40/JPEGImages/s{image_id}.jpg",
            )
        (root / f"stanford40/ImageSplits/{theirs}.txt").write_text(
            "".join(f"s{image_id}.jpg\n" for image_id in first)
        )
        for person in content["annotations"]:
            del person["actions"]
        (root / f"coco/annotations/person_keypoints_{split}.json").write_text(json.dumps(content))
    return root


@pytest.fixture(scope="session")
def mixed_data(groups):
    """Overrides for two sources that each label only some tasks."""
    sources = "data.sources={poses: {path: coco}, actions: {path: stanford40, test: test}}"
    return ["data.scenes=null", f"data.root={groups}", sources]
