"""`evaluate` on files of predictions."""

import json

import numpy as np
import pytest
import scipy.io

import limbwise
from limbwise.structures.boxes import convert_box_to_xywh
from limbwise.structures.sample import stack_poses
from tests.helpers import read_split


@pytest.fixture
def results(scenes):
    return [
        {
            "image_id": sample.image_id,
            "score": 1,
            "keypoints": np.insert(sample.pose, 2, 1, axis=1).ravel().tolist(),
        }
        for sample in read_split(scenes / "lsp", "test").samples
    ]


def evaluate_json(scenes, tmp_path, results, encoding="utf-8"):
    (tmp_path / "results.JSON").write_text(json.dumps(results, indent=1), encoding, newline="\r\n")
    return limbwise.evaluate(scenes / "lsp", predictions=tmp_path / "results.JSON")


def test_the_best_pose_counts_and_none_is_a_miss(scenes, tmp_path, results):
    low_score_result = {**results[1], "score": 0.5, "keypoints": [0] * 42}
    results[2]["image_id"] = str(results[2]["image_id"])
    scores = evaluate_json(
        scenes, tmp_path, [low_score_result, *reversed(results[1:]), low_score_result], "utf-8-sig"
    )
    assert (scores["pcp"], scores["pck"], scores["images_without_prediction"]) == (90, 90, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 1}, "no prediction for these images"),
        ({"keypoints": [0] * 51}, "has 51 numbers"),
        ({"score": "high"}, r"at 0\.score"),
    ],
)
def test_unusable_results_are_explained(scenes, tmp_path, results, change, message):
    with pytest.raises(limbwise.LimbwiseError, match=message):
        evaluate_json(scenes, tmp_path, [results[0] | change])


def test_matlab_predictions_are_one_based_and_in_order(scenes, tmp_path):
    targets = stack_poses(read_split(scenes / "lsp", "test").samples)
    scipy.io.savemat(tmp_path / "split.mat", {"pred": targets.T + 1})
    scipy.io.savemat(tmp_path / "short.mat", {"pred": targets[:7].T})
    (tmp_path / "invalid.mat").write_text("not MATLAB")
    for path in (tmp_path / "split.mat", scenes / "lsp" / "joints.mat"):
        assert limbwise.evaluate(scenes / "lsp", predictions=path)["pcp"] == 100
    for name, message in (("short.mat", "holds 7 poses"), ("invalid.mat", "cannot be read")):
        with pytest.raises(limbwise.LimbwiseError, match=message):
            limbwise.evaluate(scenes / "lsp", predictions=tmp_path / name)


def test_an_action_that_a_file_lacks_scores_zero_unless_it_may_be_misnamed(groups, tmp_path):
    samples = read_split(groups / "stanford40", None).samples
    labelled = {action for sample in samples for action in sample.people[0].actions}
    (predicted_action,) = samples[0].people[0].actions
    results = [
        {
            "image_id": sample.image_id,
            "bbox": convert_box_to_xywh(sample.people[0].box),
            "actions": {predicted_action: 1},
        }
        for sample in samples
        if predicted_action in sample.people[0].actions
    ]
    path = tmp_path / "results.json"
    path.write_text(json.dumps(results))
    scores = limbwise.evaluate(groups / "stanford40", predictions=path)
    assert scores["action_detection_map"] == pytest.approx(100 / len(labelled), abs=0.01)
    path.write_text(json.dumps(results).replace(predicted_action, "dancing"))
    with pytest.raises(limbwise.LimbwiseError, match=r"does not \(dancing\)"):
        limbwise.evaluate(groups / "stanford40", predictions=path)
