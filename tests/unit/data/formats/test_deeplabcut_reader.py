"""DeepLabCut projects, in each layout and as spreadsheets save their tables."""

import numpy as np
import pytest

from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from tests.helpers import read_split
from tests.label_files import IMAGE, write_files

TABLE_PATH = "labeled-data/day1/CollectedData_lab.csv"
TABLE = """scorer,lab,lab,lab,lab
bodyparts,tail,tail,nose,nose
coords,x,y,x,y
labeled-data/day1/img007.png,10.5,20,50.5,20
labeled-data/day1/img020.png,,,30,40
labeled-data/day1/img030.png,,,,
"""
MULTI_TABLE = """scorer,,,lab,lab,lab,lab,lab,lab
individuals,,,m1,m1,m2,m2,single,single
bodyparts,,,nose,nose,nose,nose,food,food
coords,,,x,y,x,y,x,y
labeled-data,day1,img007.png,,,3,4,5,6
"""


def write_project(directory, table=TABLE, **files):
    images = {f"labeled-data/day1/img{index:03d}.png": IMAGE for index in (7, 20, 30)}
    config = "scorer: lab\nbodyparts: [nose, tail]\nskeleton: [[nose, tail]]\n"
    return write_files(directory, {"config.yaml": config, TABLE_PATH: table} | images | files)


def assert_table_is_read(path):
    context = ReadContext()
    samples, skeleton = read_split(path, None, context)
    assert (skeleton.keypoints, skeleton.links) == (("nose", "tail"), (("nose", "tail"),))
    assert [(sample.group_id, sample.frame_index) for sample in samples] == [
        ("day1", 7),
        ("day1", 20),
    ]
    expected = [[[50.5, 20], [10.5, 20]], [[30, 40], [np.nan, np.nan]]]
    np.testing.assert_array_equal([sample.pose for sample in samples], expected)
    # 15% of the pose's length on each side, and for one keypoint a typical pose's length.
    boxes = [sample.people[0].box.tolist() for sample in samples]
    assert boxes == [[5, 14.5, 57, 26.5], [10.5, 20.5, 50.5, 60.5]]
    assert ["rows without labels" in note for note in context.notes] == [True]


@pytest.mark.parametrize(
    "entry", ["", "config.yaml", "labeled-data", "labeled-data/day1", TABLE_PATH]
)
def test_any_part_of_a_project_names_it(tmp_path, entry):
    assert_table_is_read(write_project(tmp_path) / entry)


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace(".5", ",5"),
        TABLE.replace(",", "\t"),
        TABLE.replace("\n", ",\n\n,,,,\n"),
        TABLE.replace(",", " , ").replace("/", "\\"),
        TABLE.replace("coords,x,y,x,y", "Coords,X,Y,X,Y").replace("img", "IMG"),
        TABLE.replace(",,,30", ",NaN,nan,30").replace("tail,tail", '"tail","tail"'),
    ],
)
def test_a_table_that_a_spreadsheet_saved_is_read_alike(tmp_path, table):
    assert_table_is_read(write_project(tmp_path, table))


def test_individuals_are_kept_and_unique_body_parts_are_a_category(tmp_path):
    context = ReadContext()
    ((sample,), _) = read_split(write_project(tmp_path, MULTI_TABLE), None, context)
    assert [(p.track_id, p.keypoints.tolist()) for p in sample.people] == [("m2", [[3, 4]])]
    assert any("one skeleton" in note for note in context.notes)
    ((sample,), skeleton) = read_split(tmp_path, None, ReadContext(category="single"))
    assert (skeleton.keypoints, sample.pose.tolist()) == (("food",), [[5, 6]])


def test_machine_labels_and_other_scorers_are_not_read(tmp_path):
    other = TABLE.replace("10.5", "99")
    names = ("machinelabels.csv", "CollectedData_guest.csv")
    write_project(tmp_path, **{f"labeled-data/day1/{name}": other for name in names})
    assert read_split(tmp_path, None).samples[0].pose[1, 0] == 10.5


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.replace("10.5", "ten"), "line 4, column 2 must be empty or a number"),
        (TABLE.replace("10.5", "inf"), "line 4, column 2"),
        (TABLE.replace("10.5", ""), "only one of x and y"),
        (TABLE.replace("10.5", "10,5"), "at most 4 coordinates"),
        (TABLE.replace("img020", "img021"), "img021.png, which is missing"),
        (TABLE.replace("img020", "img007"), "img007.png again"),
        (TABLE.replace("x,y,x,y", "x,y,likelihood,x"), "predictions and not labels"),
        (TABLE.replace("x,y,x,y", "x,x,x,y"), "one column x and one column y"),
        ("a,b\n1,2\n", "not a DeepLabCut table"),
    ],
)
def test_invalid_tables_name_the_cause(tmp_path, table, message):
    with pytest.raises(LimbwiseError, match=message):
        read_split(write_project(tmp_path, table), None)


def test_labels_that_are_only_in_hdf5_are_a_problem(tmp_path):
    write_project(tmp_path, **{"labeled-data/day2/CollectedData_lab.h5": b"pickled"})
    with pytest.raises(LimbwiseError, match=r"day2/CollectedData_lab\.csv is missing"):
        read_split(tmp_path, None)


@pytest.mark.parametrize("version", ["", "_v2"])
@pytest.mark.parametrize(("layout", "counts"), [("dlc", [1, 1, 1]), ("maudlc", [2, 2, 1])])
def test_published_layouts(real_data, layout, counts, version):
    path = real_data / f"formats/deeplabcut/labeled-data/video/{layout}_testdata{version}.csv"
    samples, skeleton = read_split(path, None)
    assert ([len(s.people) for s in samples], skeleton.keypoints) == (counts, ("A", "B", "C"))
    np.testing.assert_array_equal(samples[1].pose, [[12, 13], [np.nan, np.nan], [15, 16]])
