"""Published answers and training on real data sets. These run when LIMBWISE_DATA is set."""

import json
import shutil

import numpy as np
import pytest
import scipy.io

import limbwise
from limbwise.data.parsing.matlab import read_keypoints
from limbwise.structures.sample import stack_poses
from tests import fish
from tests.helpers import read_split, run_limbwise, run_pipeline


def test_observer_centric_labels_equal_the_published_ones(real_data):
    splits = {name: read_split(real_data / "lsp", name).samples for name in ("train", "test")}
    published = read_keypoints(real_data / "published/LSP-joints-OC.mat", [14])
    assert [sample.image_id for sample in splits["test"]] == list(range(1001, 2001))
    np.testing.assert_allclose(stack_poses(splits["train"] + splits["test"]), published)


def test_chen_and_yuilles_predictions_score_their_row(real_data):
    published = real_data / "published/chen-yuille-2014"
    options = [
        "--predictions",
        published / "pred_keypoints_lsp_oc.mat",
        "--labels",
        "observer",
        "--json",
    ]
    scores = json.loads(run_limbwise("evaluate", real_data / "lsp", *options).stdout)
    assert (scores["pcp"], scores["pck"]) == (74.95, 77.49)
    np.testing.assert_allclose(
        list(scores["pcp_by_limb"].values()), [92.7, 87.8, 69.2, 55.4, 82.9, 77.0], atol=0.051
    )

    person_centric = published / "pred_keypoints_lsp_pc.mat"
    assert (
        limbwise.evaluate(real_data / "lsp", predictions=person_centric, labels="person")["pck"]
        == 73.44
    )


@pytest.mark.parametrize("name", ["lspet", "flic"])
def test_idpr_runs_on_the_real_samples(real_data, tmp_path, name):
    directory = real_data / "formats" / name
    if name == "flic":  # Only the examples whose frames are here.
        examples = scipy.io.loadmat(directory / "examples.mat")["examples"]
        is_present = [
            (directory / "images" / file.item()).exists() for file in examples["filepath"][0]
        ]
        directory = shutil.copytree(directory / "images", tmp_path / "flic/images").parent
        scipy.io.savemat(directory / "examples.mat", {"examples": examples[:, is_present]})
    else:  # Likewise: the first 12 of 10,000 images.
        joints = scipy.io.loadmat(directory / "joints.mat")["joints"]
        directory = shutil.copytree(directory / "images", tmp_path / "lspet/images").parent
        scipy.io.savemat(directory / "joints.mat", {"joints": joints[..., :12]})
    small_run = [
        "training.steps=2",
        "types=2",
        "svm.views=3",
        "svm.max_rounds=2",
        "person_pixels=64",
        "crop_pixels=96",
    ]
    changes = [
        f"data.path={directory}",
        "inference.pyramid.max_pixels=160",
        *fish.SMALL_NETWORK,
        *small_run,
    ]
    scores, run = run_pipeline(tmp_path, changes, "idpr")
    assert {"upper_arm", "forearm"} <= scores["pcp_by_limb"].keys()
    if name == "flic":
        sample = read_split(directory, "test").samples[0]
        neck = limbwise.load(run.model_directory).predict_within(
            sample.read_image(), sample.constraint
        )[0]["neck"]
        assert (sample.constraint.box[:2] - 30 < neck).all()
        assert (neck < sample.constraint.box[2:] + 30).all()
