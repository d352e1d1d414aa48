"""Every reader returns the labels that were written, and reports each record that it leaves out."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.io
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from limbwise.data.formats import berkeley
from limbwise.data.read_context import ReadContext
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Instance, Sample, Split, stack_boxes, stack_poses
from tests.label_files import (
    HEIGHT,
    IMAGE,
    WIDTH,
    build_xml_object,
    get_noted_count,
    read_data_set,
    write_files,
)

KEYPOINT_COUNT = 3
STEMS = st.text("abé07 _-", min_size=1, max_size=4).filter(lambda stem: stem == stem.strip())
RELATIVE_NAMES = st.builds(str.__add__, st.sampled_from(["", "clip1/", "clip 2/"]), STEMS)
IDS = st.integers(-5, 10**12) | st.sampled_from(["1_23", "12_3", "a", "A", "1.0", "é"])
BOXES = st.tuples(*[st.integers(0, 40)] * 2, *[st.integers(45, 90)] * 2)
POSES = st.lists(
    st.none() | st.tuples(st.integers(1, WIDTH - 1), st.integers(1, HEIGHT - 1)),
    min_size=KEYPOINT_COUNT,
    max_size=KEYPOINT_COUNT,
)
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r", "\n\n"])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig"])
ACTIONS = st.sampled_from(["running", "phoning", "reading"])


@contextmanager
def create_data_set(files):
    with TemporaryDirectory() as directory:
        yield write_files(Path(directory), files)


def encode_pose(pose, placeholder, size=(1, 1)):
    return [
        value
        for point in pose
        for value in ((point[0] / size[0], point[1] / size[1], 2) if point else placeholder)
    ]


def assert_instances_equal(instances, expected):
    """`expected` holds a box and a pose for each instance."""
    expected_boxes = np.reshape([box for box, _ in expected], (-1, 4))
    np.testing.assert_allclose(stack_boxes(instances), expected_boxes, atol=1e-6)
    for instance, (_, pose) in zip(instances, expected, strict=True):
        points = [point or (np.nan, np.nan) for point in pose]
        np.testing.assert_allclose(instance.keypoints, points, atol=1e-6)


@given(
    data=st.data(),
    image_ids=st.lists(IDS, min_size=1, max_size=5, unique=True),
    category_ids=st.lists(IDS, min_size=2, max_size=4, unique=True),
    placeholder=st.sampled_from([(0, 0, 0), (-1, -1, 0), (-1, -1, 1)]),
)
def test_coco_records_are_read_back_or_reported(data, image_ids, category_ids, placeholder):
    other_id, *subject_ids = category_ids
    names = data.draw(
        st.lists(RELATIVE_NAMES, min_size=len(image_ids), max_size=len(image_ids), unique=True)
    )
    records = data.draw(
        st.lists(
            st.tuples(
                st.sampled_from([*image_ids, "unlisted"]),
                st.sampled_from(category_ids),
                BOXES,
                POSES,
                st.sampled_from([False, False, False, True]),
            ),
            max_size=30,
        )
    )
    annotations = []
    for image_id, category_id, (x1, y1, x2, y2), pose, is_empty in records:
        labels = {"bbox": [x1, y1, x2 - x1, y2 - y1], "keypoints": encode_pose(pose, placeholder)}
        ids = {"image_id": image_id, "category_id": category_id}
        annotations.append(ids if is_empty else ids | labels)
    categories = [{"id": other_id, "name": "ball"}] + [
        {"id": item, "name": f"species {index}", "keypoints": list("abc")}
        for index, item in enumerate(subject_ids)
    ]
    name_by_id = {item: f"{name}.png" for item, name in zip(image_ids, names, strict=True)}
    content = {
        "images": [{"id": item, "file_name": name} for item, name in name_by_id.items()],
        "categories": data.draw(st.permutations(categories)),
        "annotations": annotations,
    }
    files = {f"images/{name}": IMAGE for name in name_by_id.values()} | {"labels.json": content}
    with create_data_set(files) as root:
        samples, skeleton, context = read_data_set(root)

    assert {sample.image_id: sample.path for sample in samples} == {
        item: root / "images" / name for item, name in name_by_id.items()
    }
    assert set(skeleton.category_ids or [skeleton.category_id]) == set(subject_ids)
    for sample in samples:
        expected = [
            (box, pose)
            for image_id, category_id, box, pose, is_empty in records
            if image_id == sample.image_id and category_id != other_id and not is_empty
        ]
        assert_instances_equal(sample.people, expected)
    used_count = sum(len(sample.instances) for sample in samples)
    noted_count = get_noted_count(context, "no bbox or keypoints")
    assert used_count + noted_count + len(context.problems) == len(records)


@given(
    labels=st.dictionaries(
        RELATIVE_NAMES,
        st.none() | st.lists(st.tuples(st.integers(0, 2), BOXES, POSES), max_size=25),
        max_size=5,
    ),
    orphan_count=st.integers(0, 2),
    category=st.sampled_from([None, "no"]),
    placeholder=st.sampled_from([(0, 0, 0), (-1, -1, 2), (0, 0, 0.12)]),
    line_end=LINE_ENDS,
    encoding=ENCODINGS,
)
@example({"clip1/7": [], "clip 2/7": [], "07": None}, 0, None, (0, 0, 0), "\n", "utf-8")
def test_yolo_records_are_read_back_or_reported(
    labels, orphan_count, category, placeholder, line_end, encoding
):
    labels = labels | {"background": []}
    files = {"data.yaml": "train: images/train\nkpt_shape: [3, 3]\nnames: [kite, no, 007]"}
    files |= {f"labels/train/orphan{index}.txt": "" for index in range(orphan_count)}
    for name, rows in labels.items():
        files[f"images/train/{name}.png"] = IMAGE
        lines = []
        for number, box, pose in rows or ():
            low, high = np.reshape(box, (2, 2)) / (WIDTH, HEIGHT)
            points = encode_pose(pose, placeholder, (WIDTH, HEIGHT))
            lines.append(" ".join(map(str, [number, *(low + high) / 2, *high - low, *points])))
        if rows is not None:
            files[f"labels/train/{name}.txt"] = line_end.join(lines).encode(encoding)
    with create_data_set(files) as root:
        samples, _, context = read_data_set(root, category=category)

    labelled = {name: rows for name, rows in labels.items() if rows is not None}
    sample_by_path = {sample.path: sample for sample in samples}
    for name, rows in labelled.items():
        sample = sample_by_path[root / f"images/train/{name}.png"]
        expected = [(box, pose) for number, box, pose in rows if number == 1 or not category]
        assert_instances_equal(sample.people, expected)
        assert len(sample.instances) == len(rows)
    assert len({sample.image_id for sample in samples}) == len(samples) == len(labelled)
    assert get_noted_count(context, "no label file") == len(labels) - len(labelled)
    assert len(context.problems) == orphan_count


@given(
    data=st.data(),
    labels=st.dictionaries(
        STEMS, st.lists(st.tuples(BOXES, st.none() | ACTIONS), max_size=25), min_size=1, max_size=5
    ),
    layout=st.sampled_from(["voc", "voc-actions", "stanford40"]),
    line_end=LINE_ENDS,
    encoding=ENCODINGS,
)
def test_xml_records_are_read_back_or_reported(data, labels, layout, line_end, encoding):
    listed = data.draw(st.lists(st.sampled_from(list(labels)), min_size=1))
    listing, directory, suffix, template = {
        "voc": ("ImageSets/Main", "Annotations", "", ""),
        "voc-actions": ("ImageSets/Action", "Annotations", "", "<actions><{0}>1</{0}></actions>"),
        "stanford40": ("ImageSplits", "XMLAnnotations", ".jpg", "<action>{0}</action>"),
    }[layout]
    files = {f"{listing}/train.txt": line_end.join(n + suffix for n in listed).encode(encoding)}
    for name, objects in labels.items():
        elements = [
            build_xml_object(box, f"<name>person</name>{template.format(action) if action else ''}")
            for box, action in objects
        ]
        files[f"{directory}/{name}.xml"] = f"<a>{line_end.join(elements)}</a>".encode(encoding)
    with create_data_set(files) as root:
        samples, _, context = read_data_set(root)

    expected = {name: labels[name] for name in listed}
    incomplete_count = sum(action is None for item in expected.values() for _, action in item)
    if layout == "voc":
        expected = {name: [(box, None) for box, _ in item] for name, item in expected.items()}
    elif layout == "voc-actions":
        expected = {name: [pair for pair in item if pair[1]] for name, item in expected.items()}
        assert get_noted_count(context, "no <actions>") == incomplete_count
    else:
        expected = {name: item for name, item in expected.items() if all(a for _, a in item)}
    assert [
        (sample.image_id, [(tuple(p.box), min(p.actions or [None])) for p in sample.people])
        for sample in samples
    ] == list(expected.items())
    assert len(samples) + len(context.problems) == len(set(listed))
    assert get_noted_count(context, "belong to no split") == len(labels) - len(set(listed))
    assert get_noted_count(context, "listed again") == sum(listed.count(n) > 1 for n in labels)


@given(
    person_count=st.integers(0, 6),
    positions=st.lists(st.integers(0, 8), min_size=1, unique=True),
    foreign_count=st.integers(0, 2),
)
def test_berkeley_files_are_matched_or_reported(person_count, positions, foreign_count):
    def build_file(image_id, position):
        return (
            f"<a><image>{image_id}</image><category>Person</category>"
            f'<visible_bounds xmin="{50 * position + 1}" ymin="1" width="40" height="40"/>'
            f'<keypoint name="Nose" visible="1" x="{50 * position + 11}" y="6"/>'
            '<keypoint name="L_Eye" visible="1" x="-1" y="-1"/></a>'
        )

    files = {f"a_{index}.xml": build_file("a", item) for index, item in enumerate(positions)}
    files |= {f"b_{index}.xml": build_file("b", 0) for index in range(foreign_count)}
    people = [Instance(np.array([50 * n, 0, 50 * n + 40, 40])) for n in range(person_count)]
    context = ReadContext()
    with create_data_set(files) as root:
        split = Split([Sample("a", ImageFile(root), tuple(people))])
        (sample,), _ = berkeley.add_berkeley_keypoints(split, root, context)

    for index, person in enumerate(sample.people):
        if index in positions:
            labelled = person.keypoints[np.isfinite(person.keypoints)]
            assert labelled.tolist() == [50 * index + 10, 5]
        else:
            assert person.keypoints is None
    unmatched_count = sum(position >= person_count for position in positions)
    assert get_noted_count(context, "matches no person's") == unmatched_count
    assert get_noted_count(context, "outside the split") == foreign_count


def generate_poses(keypoint_count):
    """(poses, keypoints, 2) in MATLAB's 1-based pixels, none of them all at one point."""
    shapes = st.tuples(st.integers(2, 9), st.just(keypoint_count), st.just(2))
    offsets = 20 * np.arange(keypoint_count)[:, None]
    return arrays(float, shapes, elements=st.integers(1, 15)).map(lambda poses: poses + offsets)


@given(poses=generate_poses(14), unlabelled=st.sets(st.integers(0, 1)))
def test_lsp_poses_are_read_back_or_reported(poses, unlabelled):
    stored = np.insert(poses, 2, 0, axis=2)
    stored[list(unlabelled), 3, :2] = -1
    with create_data_set({}) as root:
        scipy.io.savemat(root / "joints.mat", {"joints": stored.T})
        splits = [read_data_set(root, name, labels="person") for name in ("train", "test")]
    samples = splits[0][0] + splits[1][0]
    poses[list(unlabelled), 3] = np.nan
    np.testing.assert_array_equal(stack_poses(samples), poses - 1)
    assert [sample.image_id for sample in samples] == list(range(1, len(poses) + 1))
    assert sum(len(context.problems) for _, _, context in splits) == len(unlabelled)


@given(data=st.data(), poses=generate_poses(14))
def test_extended_lsp_poses_are_read_back(data, poses):
    is_visible = data.draw(arrays(bool, poses.shape[:2]))
    stored = np.concatenate([poses, is_visible[..., None]], axis=2)
    stored[0, 0] = -1, -1, 1
    is_visible[0, 0] = False
    with create_data_set({}) as root:
        scipy.io.savemat(root / "joints.mat", {"joints": stored.transpose(1, 2, 0)})
        samples, _, _ = read_data_set(root, labels="person")
    expected = np.where(is_visible[..., None], poses - 1, np.nan)
    np.testing.assert_array_equal(stack_poses(samples), expected)


@given(data=st.data(), poses=generate_poses(29))
def test_flic_examples_are_read_back_or_reported(data, poses):
    roles = ["train"] + [data.draw(st.sampled_from(["train", "test", ""])) for _ in poses[1:]]
    names = [f"{data.draw(STEMS)}.jpg" for _ in poses]
    fields = [(name, object) for name in ("coords", "torsobox", "filepath", "istrain", "istest")]
    examples = np.array(
        [
            (pose.T, np.array([1, 1, 9, 9]), name, role == "train", role == "test")
            for pose, name, role in zip(poses, names, roles, strict=True)
        ],
        fields,
    )
    with create_data_set({}) as root:
        scipy.io.savemat(root / "examples.mat", {"examples": examples})
        samples, skeleton, context = read_data_set(root, labels="person")
    indices = [index for index, role in enumerate(roles) if role == "train"]
    assert [(s.image_id, s.path.name) for s in samples] == [(i + 1, names[i]) for i in indices]
    keypoints = stack_poses(samples)[
        :, skeleton.get_indices("nose", "left_shoulder", "right_wrist")
    ]
    np.testing.assert_array_equal(keypoints, poses[indices][:, [16, 0, 5]] - 1)
    assert get_noted_count(context, "neither istrain nor istest") == roles.count("")
