"""CVAT, LabelMe and Label Studio, each with the same two mice."""

from html import escape

import numpy as np
import pytest

from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from tests import arena
from tests.helpers import read_split
from tests.label_files import HEIGHT, IMAGE, WIDTH, write_files

MICE = [{"nose": (16, 24), "tail": (32, 48)}, {"nose": (96, 72)}]
BOXES = [(8, 12, 40, 60), (64, 48, 112, 84)]
EXPECTED = [[[16, 24], [32, 48]], [[96, 72], [np.nan, np.nan]]]
SVG = (
    '<line data-node-from="1" data-node-to="2"></line><circle data-node-id="1" '
    'data-label-name="nose"></circle><circle data-node-id="2" data-label-name="tail"></circle>'
)
CVAT_META = f"""<meta><task><labels>
<label><name>mouse</name><type>skeleton</type><svg>{escape(SVG)}</svg></label>
<label><name>nose</name></label><label><name>tail</name></label>
</labels></task><source>tank.mp4</source></meta>"""


def create_labelme(grouped=True, boxed=True):
    shapes = []
    for number, (mouse, box) in enumerate(zip(MICE, BOXES, strict=True)):
        group = {"group_id": number if grouped else None}
        corners = {"label": "Mouse", "shape_type": "rectangle", "points": [box[2:], box[:2]]}
        shapes += [group | corners] * boxed
        shapes += [
            group | {"label": n, "shape_type": "point", "points": [p]} for n, p in mouse.items()
        ]
    return {"a.json": {"shapes": shapes, "imagePath": "..\\old\\a.png"}, "a.png": IMAGE}


def create_label_studio(link):
    def create_region(region_id, region_type, label, x, y, width=0, height=0):
        percentages = 100 * np.array([x, y, width, height]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
        value = dict(zip(("x", "y", "width", "height"), percentages.tolist(), strict=True))
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {
            "id": region_id,
            "type": region_type,
            "value": value | {region_type: [label]},
        } | size

    results = []
    for number, (mouse, (x1, y1, x2, y2)) in enumerate(zip(MICE, BOXES, strict=True)):
        box_id = f"box{number}"
        results.append(create_region(box_id, "rectanglelabels", "mouse", x1, y1, x2 - x1, y2 - y1))
        for name, point in mouse.items():
            results.append(region := create_region(name + box_id, "keypointlabels", name, *point))
            if link == "parent":
                region["parentID"] = box_id
            elif link == "relation":
                results.append({"type": "relation", "from_id": region["id"], "to_id": box_id})
    annotations = [{"result": results}, {"result": results[:1], "was_cancelled": True}]
    task = {"data": {"img": "/data/upload/3/0a1b2c3d-a%20b.png"}, "annotations": annotations}
    unlabelled = {"data": {"img": "b.png"}, "predictions": [{"result": results}]}
    return {"export.json": [task, unlabelled], "images/a b.png": IMAGE}


def create_cvat_skeleton(mouse, attributes):
    points = "".join(
        f'<points label="{name}" outside="{int(name not in mouse)}"'
        f' occluded="{int(name == "tail")}"'
        f' points="{",".join(map(str, mouse.get(name, (1, 1))))}"/>'
        for name in ("tail", "nose")
    )
    return f"<skeleton {attributes}>{points}</skeleton>"


def create_cvat():
    shapes = "".join(
        create_cvat_skeleton(mouse, f'label="mouse" group_id="{number}"')
        + f'<box label="body" group_id="{number}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
        for number, mouse, (x1, y1, x2, y2) in zip((1, 2), MICE, BOXES, strict=True)
    )
    image = f'<image name="a.png" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
    return {
        "annotations.xml": f"<annotations>{CVAT_META}{image}</annotations>",
        "images/a.png": IMAGE,
    }


@pytest.mark.parametrize(
    "files",
    [
        create_cvat(),
        create_labelme(),
        create_labelme(grouped=False),
        *map(create_label_studio, ("parent", "relation", "containment")),
    ],
)
def test_each_tool_gives_the_same_instances(tmp_path, files):
    (sample,), skeleton = read_split(write_files(tmp_path, files), None)
    assert (skeleton.keypoints, skeleton.subject) == (("nose", "tail"), "mouse")
    np.testing.assert_allclose([person.keypoints for person in sample.people], EXPECTED)
    np.testing.assert_allclose([person.box for person in sample.people], BOXES)


def test_groups_need_no_boxes_but_ungrouped_points_are_ambiguous(tmp_path):
    (sample,), _ = read_split(write_files(tmp_path, create_labelme(boxed=False)), None)
    assert [person.has_derived_box for person in sample.people] == [True, True]
    write_files(tmp_path, create_labelme(grouped=False, boxed=False))
    with pytest.raises(LimbwiseError, match=r"a\.json: one instance has 2 points nose"):
        read_split(tmp_path, None)


def test_predictions_are_counted_and_not_read(tmp_path):
    context = ReadContext()
    read_split(write_files(tmp_path, create_label_studio("parent")), None, context)
    assert any("predictions, which are not labels: 1" in note for note in context.notes)


def test_cvat_tracks_point_into_a_video(tmp_path):
    arena.write_video(tmp_path / "tank.mp4", [[]] * 3)
    tracks = "".join(
        f'<track id="{number}" label="mouse">{create_cvat_skeleton(mouse, 'frame="2"')}</track>'
        for number, mouse in enumerate(MICE)
    )
    write_files(tmp_path, {"a.xml": f"<annotations>{CVAT_META}{tracks}</annotations>"})
    (sample,), skeleton = read_split(tmp_path, None)
    assert (sample.source.frame_index, skeleton.links) == (2, (("nose", "tail"),))
    assert [(p.track_id, p.visibility.tolist()) for p in sample.people] == [
        ("0", [2, 1]),
        ("1", [2, 0]),
    ]
