"""VOC and Stanford 40 files in unusual spellings, and those that no split uses."""

import pytest

from tests.label_files import build_xml_object, get_note, read_data_set, write_files

PERSON = build_xml_object([0, 0, 40, 50], "<name>person</name><difficult>1</difficult>")


def write_voc(directory, text):
    return write_files(directory, {"ImageSets/Main/train.txt": "a", "Annotations/a.xml": text})


@pytest.mark.parametrize(
    "text",
    [
        f"<annotation>{PERSON}</annotation>".upper(),
        f'<annotation xmlns="urn:tool">{PERSON}</annotation>',
        f"<annotation><objects>{PERSON}</objects></annotation>",
        f"<annotation>{PERSON.replace('1</difficult', 'Yes</difficult')}</annotation>",
    ],
)
def test_objects_are_read_however_the_xml_is_spelt(tmp_path, text):
    (sample,), _, _ = read_data_set(write_voc(tmp_path, text))
    assert [(p.box.tolist(), p.difficult) for p in sample.people] == [([0, 0, 40, 50], True)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1</difficult", "maybe</difficult", "difficult is 'maybe'"),
        ("<xmin>1", "<xmin>90", "negative size"),
        ("person", "", "has no <name>"),
        ("<a>", '<?xml version="1.0" encoding="ansi"?><a>', "not valid XML"),
    ],
)
def test_an_unreadable_object_is_a_problem(tmp_path, old, new, message):
    (problem,) = read_data_set(write_voc(tmp_path, f"<a>{PERSON}</a>".replace(old, new)))[
        2
    ].problems
    assert "a.xml" in problem
    assert message in problem


def test_a_list_that_is_no_split_is_noted_unless_it_is_per_class(tmp_path):
    lists = {"ImageSets/Main/train_aug.txt": "a", "ImageSets/Main/cat_train.txt": "a -1"}
    context = read_data_set(write_files(write_voc(tmp_path, "<a/>"), lists))[2]
    assert "1 (train_aug.txt)" in get_note(context, "not splits")
