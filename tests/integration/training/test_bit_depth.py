"""Training and prediction on 16-bit image files."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import limbwise
from tests import fish
from tests.helpers import run_pipeline

STORED = Path(__file__).parents[2] / "stored"


@pytest.mark.parametrize("method", ["idpr", "rcnn"])
def test_twelve_bit_files_train_and_predict_as_their_eight_bit_copies(tmp_path, method):
    overrides = [*fish.SMALL_NETWORK, "training.steps=2", "svm.max_rounds=2"]
    overrides += ["svm.views=2", "types=2"] if method == "idpr" else []
    overrides += ["data.svm_photos=0.2", "data.splits.validation=val"]
    models = []
    for name in ("eight", "twelve"):
        directory = fish.write_yolo(tmp_path / name, (("train", 5), ("valid", 2)))
        for path in directory.rglob("*.png") if name == "twelve" else ():
            cv2.imwrite(path, cv2.imread(path).astype(np.uint16) << 4)
        _, run = run_pipeline(directory / "run", [f"data.path={directory}", *overrides], method)
        models.append(limbwise.load(run.model_directory))
    eight, twelve = (tmp_path / name / "valid/images/valid0.png" for name in ("eight", "twelve"))
    np.testing.assert_allclose(
        models[1].predict(twelve, 1, -np.inf)[0].keypoints,
        models[0].predict(eight, 1, -np.inf)[0].keypoints,
    )
    # A dark frame stays dark, and a model of an older format takes the high byte.
    assert models[1].decode_image(np.full((4, 4), 160, np.uint16)).max() == 10
    assert limbwise.load(STORED / "rcnn-v2").decode_image(twelve).max() == 15
