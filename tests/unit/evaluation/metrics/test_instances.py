"""VOC AP, APK and the action APs against manually computed values."""

import numpy as np
import pytest

from limbwise.evaluation.bootstrap import compare_metric
from limbwise.evaluation.metrics import instances as metrics
from limbwise.evaluation.metrics.outcomes import MetricMatches
from limbwise.structures.sample import Instance
from tests.unit.evaluation.metrics.factories import (
    NAN,
    SKELETON,
    create_box,
    create_pose_instance,
    create_prediction,
    create_sample,
)


def compute_person_ap(targets, people):
    return metrics.compute_person_curves([create_sample(*targets)], [people])["person"].ap


def compute_wrist_ap(targets, people):
    return metrics.compute_keypoint_curves([create_sample(*targets)], [people], SKELETON)[
        "wrist"
    ].ap


def test_ap_is_the_area_under_the_precision_envelope():
    targets = [Instance(create_box(x)) for x in (0, 20, 40, 60)]
    # Hit, miss, hit, hit: the precisions 1, 2/3, 3/4 become 1, 3/4, 3/4.
    people = [
        create_prediction(0, 0.9),
        create_prediction(90, 0.8),
        create_prediction(20, 0.7),
        create_prediction(40, 0.6),
    ]
    assert compute_person_ap(targets, people) == pytest.approx(100 * (1 + 0.75 + 0.75) / 4)


def test_no_detections_score_zero_and_no_targets_give_no_score():
    assert compute_person_ap([Instance(create_box(0))], []) == 0
    assert compute_wrist_ap([create_pose_instance(0, [5, 5])], []) == 0
    assert metrics.compute_person_curves([create_sample()], [[create_prediction(0, 1)]]) == {}
    assert (
        metrics.compute_person_curves(
            [create_sample(Instance(create_box(0)), exhaustive_categories=())],
            [[create_prediction(0, 1)]],
        )
        == {}
    )


def test_tied_scores_count_together_in_any_order():
    people = [create_prediction(0, 0.5, wrist=(5, 5)), create_prediction(90, 0.5, wrist=(90, 90))]
    for order in (people, people[::-1]):
        assert compute_person_ap([Instance(create_box(0))], order) == 50
        assert compute_wrist_ap([create_pose_instance(0, [5, 5])], order) == 50


def test_a_duplicate_is_false_even_if_another_target_is_unmatched():
    targets = [Instance(create_box(0)), Instance(create_box(2))]
    assert (
        compute_person_ap(targets, [create_prediction(0, 0.9), create_prediction(0.5, 0.8)]) == 50
    )
    assert compute_person_ap(
        targets, [create_prediction(0, 0.9), create_prediction(0.5, 0.8), create_prediction(2, 0.7)]
    ) == pytest.approx(100 * (1 + 2 / 3) / 2)


def test_iou_must_exceed_one_half():
    assert compute_person_ap([Instance(create_box(0))], [create_prediction(0, 1, width=20)]) == 0
    assert (
        compute_person_ap([Instance(create_box(0))], [create_prediction(0, 1, width=19.9)]) == 100
    )


def test_difficult_people_are_neither_required_nor_wrong():
    targets = [
        Instance(create_box(0), difficult=True),
        Instance(create_box(20)),
        Instance(create_box(40), difficult=True),
    ]
    assert (
        compute_person_ap(
            targets,
            [create_prediction(0, 0.9), create_prediction(0, 0.8), create_prediction(20, 0.7)],
        )
        == 100
    )


def test_apk_scales_by_each_torso_and_includes_its_limit():
    assert (
        compute_wrist_ap([create_pose_instance(0, [0, 0])], [create_prediction(0, 1, wrist=(6, 8))])
        == 100
    )
    assert (
        compute_wrist_ap(
            [create_pose_instance(0, [0, 0])], [create_prediction(0, 1, wrist=(6, 8.1))]
        )
        == 0
    )
    # The first point is 8 from a small person and 12 from one twice as tall, who is "nearer".
    targets = [create_pose_instance(0, [0, 0]), create_pose_instance(50, [20, 0], hip=100)]
    assert (
        compute_wrist_ap(
            targets,
            [create_prediction(0, 0.9, wrist=(8, 0)), create_prediction(0, 0.8, wrist=(0, 0))],
        )
        == 100
    )


def test_apk_never_falls_back_to_the_second_nearest():
    targets = [create_pose_instance(0, [0, 0]), create_pose_instance(50, [6, 0])]
    assert (
        compute_wrist_ap(
            targets,
            [create_prediction(0, 0.9, wrist=(0, 0)), create_prediction(50, 0.8, wrist=(1, 0))],
        )
        == 50
    )


def test_an_unlabelled_keypoint_is_outside_recall_but_predicting_it_is_false():
    targets = [create_pose_instance(0, [0, 0]), create_pose_instance(50, NAN)]
    assert compute_wrist_ap(targets, [create_prediction(0, 0.9)]) == 100
    assert (
        compute_wrist_ap(
            targets, [create_prediction(50, 0.9, wrist=(50, 0)), create_prediction(0, 0.8)]
        )
        == 50
    )


@pytest.mark.parametrize(
    "other",
    [
        create_pose_instance(50, [50, 0], hip=np.nan),
        Instance(create_box(50)),
        Instance(create_box(30, 200), crowd=True, difficult=True),
    ],
)
def test_apk_ignores_people_without_a_torso_and_crowds(other):
    targets = [create_pose_instance(0, [0, 0]), other]
    assert (
        compute_wrist_ap(
            targets, [create_prediction(50, 0.9, wrist=(55, 70)), create_prediction(0, 0.8)]
        )
        == 100
    )
    assert (
        compute_wrist_ap(
            targets, [create_prediction(300, 0.9, wrist=(55, 70)), create_prediction(0, 0.8)]
        )
        == 50
    )


def create_action_instance(x, *actions, **flags):
    return Instance(create_box(x), actions=frozenset(actions), **flags)


def test_action_classification_ranks_every_listed_person():
    people = [
        create_action_instance(0, "run"),
        create_action_instance(20),
        create_action_instance(40, "run", "phone", difficult=True),
        Instance(create_box(60)),
    ]
    scores = np.array([[0.9, 0.5, 0], [0.8, 0.5, 0], [0.7, 0.5, 0], [1, 1, 1]])
    curves = metrics.compute_action_curves(
        [create_sample(*people)], [scores], ["run", "phone", "jump"]
    )
    # "Other" is a negative and no class. Difficult is not read. Unlabelled people are not ranked.
    assert {name: curve.ap for name, curve in curves.items()} == pytest.approx(
        {"run": 100 * (1 + 2 / 3) / 2, "phone": 100 / 3}
    )


def test_action_detection_needs_the_right_box_and_the_right_action():
    samples = [
        create_sample(
            create_action_instance(0, "run"),
            create_action_instance(20, "phone"),
            create_action_instance(40),
            exhaustive_categories=(),
        ),
        create_sample(Instance(create_box(0))),
    ]
    people = [
        create_prediction(0, 1, run=0.5, phone=0.1),
        create_prediction(20, 1, run=0.7, phone=0.9),
        create_prediction(40, 1, run=0.6, phone=0.2),
    ]
    curves = metrics.compute_action_detection_curves(
        samples, [people, [create_prediction(0, 1, run=1, phone=1)]], ["run", "phone"]
    )
    assert {name: curve.ap for name, curve in curves.items()} == pytest.approx(
        {"run": 100 / 3, "phone": 100}
    )
    assert (
        metrics.compute_mean_ap(
            metrics.compute_action_detection_curves(samples, [[], []], ["run", "phone"])
        )
        == 0
    )


def test_recall_excludes_difficult_people():
    people = create_sample(
        Instance(create_box(0)), Instance(create_box(20)), Instance(create_box(40), difficult=True)
    )
    assert (
        metrics.compute_proposal_recall([people], [np.array([create_box(1), create_box(26)])]) == 50
    )


def test_an_action_that_is_not_predicted_scores_zero():
    samples = [create_sample(create_action_instance(0, "run"), create_action_instance(20, "phone"))]
    for curves in (
        metrics.compute_action_curves(samples, [np.array([[1.0], [0.0]])], ["run"]),
        metrics.compute_action_detection_curves(
            samples, [[create_prediction(0, 1, run=1)]], ["run"]
        ),
    ):
        assert {name: curve.ap for name, curve in curves.items()} == {"run": 100, "phone": 0}
        assert compare_metric([MetricMatches(rule="voc", classes=curves)])[0][0].value == 50
    assert metrics.compute_action_detection_curves(samples, [[create_prediction(0, 1)]], []) == {}


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_keypoint_is_a_miss(value):
    samples = [create_sample(create_pose_instance(0, [5, 5]), create_pose_instance(50, [55, 5]))]
    people = [
        create_prediction(0, 0.9, wrist=(value, 5)),
        create_prediction(50, 0.8, wrist=(55, 5)),
    ]
    assert metrics.compute_keypoint_curves(samples, [people], SKELETON)["wrist"].ap == 50


def test_a_label_outside_the_image_is_neither_required_nor_false():
    targets = [
        create_pose_instance(0, NAN, outside_frame=np.array([[-20, 5], NAN, NAN])),
        create_pose_instance(50, [55, 5]),
    ]
    for wrist, expected in (((-15, 5), 100), (NAN, 100), ((20, 90), 50)):
        people = [create_prediction(0, 0.9, wrist=wrist), create_prediction(50, 0.8, wrist=(55, 5))]
        assert compute_wrist_ap(targets, people) == expected
