"""IDPR's training crops: elastic warps, collages and auxiliary data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.data.formats import lsp
from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Instance, Sample
from limbwise.trainers.idpr.auxiliary_data import convert_auxiliary_poses
from limbwise.trainers.idpr.collage import Collage, apply_elastic_warp
from tests import fish
from tests.helpers import TINY, create_training_loop


@pytest.mark.parametrize("seed", range(10))
def test_points_move_with_a_warped_image(seed):
    rng = np.random.default_rng(seed)
    coordinates = np.dstack(np.meshgrid(*[np.arange(192, dtype=np.float32)] * 2))
    points = rng.uniform(40, 150, (20, 2))
    warped, moved = apply_elastic_warp(rng, coordinates, points, 0.035)
    x, y = np.rint(moved).astype(int).T
    assert abs(moved - points).max() > 3
    np.testing.assert_allclose(warped[y, x], points, atol=1.2)


def test_a_backdrop_keeps_the_body_and_pasted_limbs_keep_the_labels(tmp_path):
    plain = create_training_loop(tmp_path, "demo-idpr", [*TINY, "background_share=0"]).examples
    for index in range(5):
        before = plain[index]
        backdrop, limbs = (
            replace(plain, collage=Collage(**{name: 1}))[index] for name in ("backdrop", "limbs")
        )
        x, y = (4 * before["cells"] + 1.5).round().astype(int).clip(0, 95).T
        change = abs(backdrop["images"].astype(int) - before["images"])
        assert np.median(change[y, x]) < 3 < change.mean()
        assert (limbs["images"] != before["images"]).any()
        np.testing.assert_array_equal(limbs["cells"], before["cells"])


def create_coco_sample(facing_away, missing=()):
    heights = {"shoulder": 10, "elbow": 25, "wrist": 40, "hip": 45, "knee": 65, "ankle": 85}
    points = np.full((17, 2), np.nan)
    for index, name in enumerate(COCO_SKELETON.keypoints):
        side, _, joint = name.partition("_")
        if joint in heights and name not in missing:
            points[index] = 60 if (side == "left") != facing_away else 40, heights[joint]
    return Sample(
        1, ImageFile(Path("a.jpg")), (Instance(np.array([30, 0, 70, 90]), keypoints=points),)
    )


@pytest.mark.parametrize(("labels", "right_x"), [("person", [40, 60]), ("observer", [40, 40])])
def test_auxiliary_keypoints_are_matched_by_name_in_the_runs_convention(labels, right_x):
    people = [create_coco_sample(False), create_coco_sample(True)]
    converted = convert_auxiliary_poses(people, COCO_SKELETON, lsp.SKELETON, labels, Path("coco"))
    wrist, neck = lsp.SKELETON.get_indices("right_wrist", "neck")
    assert [sample.pose[wrist].tolist() for sample in converted] == [[x, 40] for x in right_x]
    assert np.isnan(converted[0].pose[neck]).all()


def test_a_pose_without_a_labelled_torso_is_dropped_for_observer_labels():
    people = [create_coco_sample(False), create_coco_sample(True, missing=["left_hip"])]
    assert (
        len(convert_auxiliary_poses(people, COCO_SKELETON, lsp.SKELETON, "observer", Path("coco")))
        == 1
    )


def test_the_auxiliary_fraction_decays_and_no_other_split_changes(scenes, groups, tmp_path):
    overrides = [*TINY, "data.scenes=null", f"data.root={scenes}", "training.steps=250"]
    extra = [f"data.extra.groups.path={groups / 'coco'}", "extra_share=0.6", "background_share=0"]
    examples = create_training_loop(tmp_path, "demo-idpr", [*overrides, *extra]).examples
    is_auxiliary = np.array(
        [examples.draw_sample(n)[1].path.is_relative_to(groups) for n in range(1000)]
    )
    assert is_auxiliary[:500].mean() == pytest.approx(0.6, abs=0.06)
    assert is_auxiliary[900:].mean() < 0.15

    pipelines = PipelineFactory(tmp_path)
    without, with_extra = (
        pipelines.build(pipelines.resolve("demo-idpr", recipe_overrides)).inputs.fingerprints
        for recipe_overrides in (overrides, [*overrides, *extra])
    )
    assert with_extra == without | {"extra": with_extra["extra"]}


def test_extra_data_needs_common_keypoints_and_no_common_images(scenes, tmp_path):
    overrides = [*TINY, "data.scenes=null", f"data.root={scenes}"]
    with pytest.raises(LimbwiseError, match="matched by name: right_ankle"):
        create_training_loop(
            tmp_path, "demo-idpr", [*overrides, f"data.extra.a.path={fish.write_coco(tmp_path)}"]
        )
    with pytest.raises(LimbwiseError, match=r"data\.extra\.a \(test\) is a duplicate"):
        create_training_loop(
            tmp_path, "demo-idpr", [*overrides, "data.extra.a={path: lsp, splits: [test]}"]
        )
