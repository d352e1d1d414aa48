"""Berkeley's keypoints for the people of PASCAL VOC.

They are read in COCO's names and order, so that both data sets can train one head.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from scipy.optimize import linear_sum_assignment

from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.data.formats.keypoint_labels import is_placeholder
from limbwise.data.parsing.xml_files import (
    parse_flag,
    parse_number,
    read_text,
    read_xml,
)
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.structures.boxes import compute_iou, convert_xywh_to_box
from limbwise.structures.sample import Instance, Sample, Split, stack_boxes
from limbwise.structures.skeleton import PERSON

_MIN_IOU = 0.3


def add_berkeley_keypoints(split: Split, directory: Path, context: ReadContext) -> Split:
    """Files are matched to people by box: the number in their names is not VOC's object index."""
    image_ids = {str(sample.image_id) for sample in split.samples}
    poses_by_image: dict[str, dict[Path, Instance]] = defaultdict(dict)
    with context.collect_notes(directory) as notes:
        for path in sorted(directory.rglob("[!.]*.xml", case_sensitive=False)):
            root = read_xml(path)
            if read_text(root, "category") != PERSON:
                notes["files that are left out because they label no person"].append(path.name)
                continue
            image_id = root.findtext("image", "").strip()
            poses_by_image[image_id][path] = _parse_person(root, path, notes)
            if image_id not in image_ids:
                notes["files for images outside the split"].append(path.name)
        if not poses_by_image:
            raise LimbwiseError(
                f"{directory} holds no Berkeley keypoint files of people. Check the path."
            )
        samples = [
            _attach_poses(sample, poses_by_image[str(sample.image_id)], notes)
            for sample in split.samples
        ]
    return Split(samples, COCO_SKELETON)


def _attach_poses(sample: Sample, poses: dict[Path, Instance], notes: RecordNotes) -> Sample:
    instances = list(sample.instances)
    paths = list(poses)
    iou = compute_iou(stack_boxes(instances), stack_boxes(list(poses.values())))
    iou[[instance.category != PERSON for instance in instances]] = 0
    matched = set()
    for row, column in zip(*linear_sum_assignment(iou, maximize=True), strict=True):
        if iou[row, column] > _MIN_IOU:
            instances[row] = replace(instances[row], keypoints=poses[paths[column]].keypoints)
            matched.add(paths[column])
    notes["files that are left out because their box matches no person's"] += [
        path.name for path in paths if path not in matched
    ]
    return replace(sample, instances=tuple(instances), has_keypoint_labels=bool(poses))


def _parse_person(root: Element, path: Path, notes: RecordNotes) -> Instance:
    def parse_attributes(element: Element | None, *names: str) -> list[float]:
        return [
            parse_number(None if element is None else element.get(name), name, path)
            for name in names
        ]

    x, y, width, height = parse_attributes(
        root.find("visible_bounds"), "xmin", "ymin", "width", "height"
    )
    keypoints = np.full((len(COCO_SKELETON.keypoints), 2), np.nan)
    for point in root.iter("keypoint"):
        side, _, joint = point.get("name", "").lower().rpartition("_")
        name = {"l": "left_", "r": "right_"}.get(side, side) + joint
        record = f"{point.get('name')} in {path.name}"
        if name not in COCO_SKELETON.keypoints:
            notes["keypoints that are left out because COCO's 17 lack them"].append(record)
        elif not parse_flag(point.get("visible"), "visible", path) or is_placeholder(
            position := np.array(parse_attributes(point, "x", "y"))
        ):
            notes["keypoints that are read as unlabelled: not visible, or at -1 -1"].append(record)
        else:
            keypoints[COCO_SKELETON.keypoints.index(name)] = position
    return Instance(convert_xywh_to_box(x - 1, y - 1, width, height), keypoints=keypoints - 1)
