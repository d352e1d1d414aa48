"""Reading COCO, VOC, Berkeley and Stanford 40 labels."""

import json
import shutil

import numpy as np
import pytest

import limbwise
from limbwise.data.formats.berkeley import add_berkeley_keypoints
from limbwise.data.proposals import read_proposals
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Instance, Sample, Split
from tests.helpers import read_split


def write_text(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding, newline="")


def build_voc_object(name, x, extra=""):
    corners = f"<xmin>{x}</xmin><ymin>1</ymin><xmax>{x + 9}</xmax><ymax> 20.5 </ymax>"
    head = "<part><name>head</name><bndbox><xmin>0</xmin></bndbox></part>"
    return f"<object>{head}<name>{name}</name><bndbox>{corners}</bndbox>{extra}</object>"


@pytest.fixture
def voc(tmp_path):
    objects = [
        build_voc_object("Horse", 1),
        build_voc_object(
            "person",
            1,
            "<actions><running>1</running><phoning>1</phoning><other>0</other></actions>",
        ),
        build_voc_object(
            "person",
            31,
            "<difficult>1</difficult><actions><running>0</running><other>1</other></actions>",
        ),
        build_voc_object("person", 61),
    ]
    write_text(tmp_path / "Annotations/a.xml", f"<annotation>{''.join(objects)}</annotation>")
    for task in ("Main", "Action"):
        write_text(tmp_path / f"ImageSets/{task}/val.txt", "\r\na \r\n\r\n", "utf-8-sig")
    return tmp_path


def test_voc_detection_counts_both_corners_as_inside(voc):
    (sample,), _ = read_split(voc, None)
    assert sample.exhaustive_categories == {"person", "horse"}
    assert sample.instances[0].box.tolist() == [0, 0, 10, 20.5]
    assert [person.difficult for person in sample.people] == [False, True, False]


def test_voc_actions_may_be_several_or_other_and_box_only_some_people(voc):
    (sample,), _ = read_split(voc, "action/val", ReadContext(renames={"running": "run"}))
    assert [person.actions for person in sample.instances] == [{"run", "phoning"}, set()]
    assert not sample.exhaustive_categories
    assert not any(person.difficult for person in sample.people)


def test_berkeley_keypoints_are_matched_by_box(voc):
    points = '<keypoint name="L_Wrist" visible="1" x="65" y="9"/>'
    points += '<keypoint name="Nose" visible="0" x="1" y="1"/>'
    bounds = '<visible_bounds xmin="62" ymin="2" width="9" height="18"/>'
    text = f"<image>a</image><category>person</category>{bounds}<keypoints>{points}</keypoints>"
    write_text(voc / "poses/a_1.xml", f"<annotation>{text}</annotation>")
    (sample,), skeleton = add_berkeley_keypoints(
        read_split(voc, "val"), voc / "poses", ReadContext()
    )
    assert [person.keypoints is not None for person in sample.people] == [False, False, True]
    keypoints = sample.people[2].keypoints
    assert keypoints[skeleton.keypoints.index("left_wrist")].tolist() == [64, 8]
    assert np.isfinite(keypoints).sum() == 2
    assert sorted(sample.people[2].visibility) == [0] * 16 + [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation>", "a.xml is not valid XML"),
        (f"<a>{build_voc_object('x', 1).replace('20.5', '20,5')}</a>", "ymax must be a number"),
    ],
)
def test_broken_xml_is_named(voc, text, message):
    write_text(voc / "Annotations/a.xml", text)
    with pytest.raises(LimbwiseError, match=message):
        read_split(voc, "val")


def write_and_read_coco(directory, **changes):
    person = {
        "image_id": "7",
        "category_id": 90,
        "bbox": [1, 2, 30, 40],
        "keypoints": [5, 6, 1, 0, 0, 0],
    }
    content = {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": "empty", "file_name": "b.jpg"}],
        "categories": [
            {
                "id": 90,
                "name": "Person",
                "keypoints": ["Left eye", "Right eye"],
                "skeleton": [[1, 2]],
            }
        ],
        "annotations": [
            person | changes,
            person | {"iscrowd": 1},
            person | {"bbox": [0, 0, 99, 31]},
        ],
    }
    write_text(
        directory / "annotations/person_keypoints_val.json", json.dumps(content), "utf-8-sig"
    )
    return read_split(directory, None)


def test_coco_marks_crowds_and_small_people_difficult(tmp_path):
    (sample, empty), skeleton = write_and_read_coco(tmp_path)
    assert [(p.difficult, p.crowd) for p in sample.people] == [
        (False, False),
        (True, True),
        (True, False),
    ]
    assert sample.people[0].box.tolist() == [1, 2, 31, 42]
    np.testing.assert_array_equal(sample.people[0].keypoints, [[5, 6], [np.nan, np.nan]])
    assert (empty.instances, empty.exhaustive_categories, skeleton.mirror.tolist()) == (
        (),
        {"person"},
        [1, 0],
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keypoints": [1, 2]}, "2 keypoint values"),
        ({"image_id": 8}, "unlisted image"),
        ({"bbox": [1]}, "annotation 0: at bbox"),
    ],
)
def test_broken_coco_is_explained(tmp_path, changes, message):
    with pytest.raises(LimbwiseError, match=message):
        write_and_read_coco(tmp_path, **changes)


def test_an_unknown_directory_or_split_is_explained(voc):
    with pytest.raises(LimbwiseError, match="It has: val, action/val"):
        read_split(voc, "test")
    with pytest.raises(LimbwiseError, match="is not a data set"):
        read_split(voc / "Annotations", None)


def test_real_voc_action_val_has_its_published_size(real_data):
    samples, _ = read_split(real_data / "voc/VOC2012", "action/val")
    assert (len(samples), sum(len(sample.people) for sample in samples)) == (2292, 3144)
    flags = (real_data / "voc/VOC2012/ImageSets/Action/jumping_val.txt").read_text().split()[2::3]
    assert sum(
        "jumping" in person.actions for sample in samples for person in sample.people
    ) == flags.count("1")


def test_real_data_sets_have_their_stated_sizes(real_data):
    samples, skeleton = read_split(real_data / "coco", None)
    people = [person for sample in samples for person in sample.people]
    assert (len(samples), len(people), len(skeleton.flip_pairs)) == (300, 1172, 8)
    assert sum(np.isfinite(person.keypoints).any() for person in people) == 771
    assert len(read_split(real_data / "stanford40", None).samples) == 550
    proposals = read_proposals(
        real_data / "formats/selective_search/000004_boxes.mat", "selective_search"
    )
    assert proposals[:, :2].min() == 0
    assert (proposals[:, 2:] > proposals[:, :2]).all()


def test_real_berkeley_keypoints_lie_in_their_boxes(real_data):
    # Three people of one image, roughly boxed and in another order than their files.
    boxes = [[0, 150, 22, 198], [230, 140, 282, 236], [164, 138, 214, 268]]
    sample = Sample(
        "2010_000238", ImageFile(real_data), tuple(Instance(np.array(box)) for box in boxes)
    )
    (matched,), _ = add_berkeley_keypoints(
        Split([sample]), real_data / "formats/berkeley_keypoints", ReadContext()
    )
    for person in matched.people:
        middle = np.nanmedian(person.keypoints, axis=0)
        assert (person.box[:2] < middle).all()
        assert (middle < person.box[2:]).all()


def test_only_voc_leaves_a_trainval_split_out_of_a_check(voc, groups, tmp_path):
    for name in ("train", "trainval"):
        shutil.copy(voc / "ImageSets/Main/val.txt", voc / f"ImageSets/Main/{name}.txt")
    assert set(limbwise.check_data(voc, home=tmp_path).splits) == {"train", "val", "action/val"}

    coco = shutil.copytree(groups / "coco", tmp_path / "export")
    (coco / "train").rename(coco / "trainval")
    labels = coco / "annotations/person_keypoints_train.json"
    labels.rename(labels.with_stem("person_keypoints_trainval"))
    assert set(limbwise.check_data(coco, home=tmp_path).splits) == {"trainval", "val"}
