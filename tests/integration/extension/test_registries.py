"""A format, a writer and a metric, each added as one module and one registry entry."""

import numpy as np
import pytest

import limbwise
from limbwise.data.formats.registry import FORMATS
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.inference.writers.registry import WRITERS
from limbwise.media.images import write_image
from tests import fish
from tests.helpers import run_pipeline
from tests.integration.extension import csv_writer, npz_format
from tests.unit.evaluation import mean_distance

SHORT = {"idpr": ["types=2", "svm.views=2", "svm.latent_passes=1"], "rcnn": ["network.hidden=16"]}


@pytest.mark.parametrize("method", SHORT)
def test_new_entries_work_from_checking_to_prediction(method, monkeypatch, tmp_path):
    monkeypatch.setitem(FORMATS, "npz", npz_format.FORMAT)
    monkeypatch.setitem(WRITERS, "csv", csv_writer.CsvWriter)
    monkeypatch.setitem(METRICS, "mean_distance", mean_distance.METRIC)
    rng = np.random.default_rng(0)
    (data := tmp_path / "data").mkdir()
    for split, count in (("train", 6), ("val", 1)):
        images, poses = zip(*(fish.draw_fish(rng) for _ in range(count)), strict=True)
        np.savez(data / split, images=images, poses=poses, names=fish.NAMES)
    write_image(image_path := tmp_path / "7.png", images[0])

    check = limbwise.check_data(data, home=tmp_path)
    assert (check.format, check.images, check.problems) == ("npz", 7, [])

    overrides = [f"data.path={data}", *fish.SMALL_NETWORK, *SHORT[method], "svm.max_rounds=2"]
    _, run = run_pipeline(tmp_path, [*overrides, "training={steps: 2, batch_size: 2}"], method)
    model = limbwise.load(run.model_directory)
    model.description = model.description.model_copy(update={"threshold": -1e9})
    model.save(model_path := tmp_path / "every instance")

    for _ in range(2):  # The second call replaces the first's file.
        result = limbwise.predict(model_path, image_path, tmp_path, max_people=1, format="csv")
    image_id, *keypoints = np.loadtxt(result.predictions, delimiter=",")
    expected = np.linalg.norm(np.reshape(keypoints, (-1, 2)) - poses[0], axis=1).mean()
    assert image_id == 7
    scores = limbwise.evaluate(data, model=model_path)
    assert scores["mean_distance"] == pytest.approx(expected, abs=0.006)

    result.predictions.write_text("A user's edit")
    with pytest.raises(limbwise.LimbwiseError, match="not replaced"):
        limbwise.predict(model_path, image_path, tmp_path, format="csv")
