"""ONNX files under ONNX Runtime."""

import json

import numpy as np
import onnxruntime
import pytest

import limbwise
from limbwise.export.graphs import RcnnGraph
from limbwise.export.onnx_file import check_export
from tests import arena
from tests.helpers import run_limbwise


@pytest.mark.slow
def test_an_rcnn_runs_from_pixels_to_keypoints(tmp_path):
    path = limbwise.export_model(arena.MODEL, tmp_path / "model.onnx").path
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["keypoints"]) == arena.NAMES
    assert b"limbwise/models" not in path.read_bytes()
    model = limbwise.load(arena.MODEL)
    images = list(map(arena.draw_frame, arena.create_tracks(5)))
    for batch in (images[:1], images):
        valid, keypoints = session.run(["valid", "keypoints"], {"images": np.stack(batch)})
        expected = [
            [person.keypoints for person in people] for people in model.predict_batch(batch)
        ]
        assert valid.all()
        np.testing.assert_allclose(keypoints, expected, atol=0.1)

    model.refiner.network.heatmap_head.weight.data *= -1
    other = RcnnGraph(model, (arena.WIDTH, arena.HEIGHT), None)
    with pytest.raises(limbwise.LimbwiseError, match="not written"):
        check_export(path.read_bytes(), other, images)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["idpr-dense-v3", "idpr-patch-v1", "rcnn-v1"])
def test_stored_models_pass_the_check(tmp_path, name):
    model = arena.MODEL.with_name(name)
    options = "--check-on", model.with_name("scene.png"), "--out", tmp_path / "a.onnx", "--json"
    completed = run_limbwise("export", model, "--format", "onnx", *options)
    assert completed.returncode == 0, completed.stderr
    result = json.loads(completed.stdout)
    assert result["max_error"] < 0.1
    assert any("network only" in note for note in result["notes"]) == name.startswith("idpr")


def test_an_rcnn_with_the_idpr_head_is_refused(tmp_path):
    model, image = map(arena.MODEL.with_name, ("rcnn-v2", "scene.png"))
    with pytest.raises(limbwise.LimbwiseError, match="no tree solver"):
        limbwise.export_model(model, tmp_path / "a.onnx", check_on=image)
    assert not list(tmp_path.iterdir())
