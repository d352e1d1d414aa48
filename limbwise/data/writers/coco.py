"""Writing COCO keypoints: a file per split in `annotations/`, and its images in `SPLIT/`."""

import json
from pathlib import Path
from typing import Any

from limbwise.data.formats.coco.layout import get_annotation_path
from limbwise.data.writers.base import LabelSet, assign_image_names, get_flagged_pose, write_images
from limbwise.runtime.storage import write_file
from limbwise.structures.boxes import compute_areas, convert_box_to_xywh
from limbwise.structures.sample import Instance
from limbwise.structures.skeleton import Skeleton


def write_coco(labels: LabelSet, directory: Path) -> None:
    skeleton = labels.skeleton
    category = {
        "id": skeleton.category_id,
        "name": skeleton.subject,
        "keypoints": skeleton.keypoints,
        "skeleton": [[i + 1 for i in skeleton.get_indices(*link)] for link in skeleton.drawn_links],
        "flip_idx": skeleton.mirror.tolist(),
    }
    for split, samples in labels.splits.items():
        names = assign_image_names(samples)
        write_images(samples, names, directory / split)
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in enumerate(samples, start=1):
            width, height = sample.read_size()
            image = {"id": image_id, "file_name": names[sample.source].as_posix()}
            if sample.frame_index is not None:
                image |= {"video_id": sample.group_id, "frame_id": sample.frame_index}
            images.append(image | {"width": width, "height": height})
            for person in sample.people:
                ids = {"id": len(annotations) + 1, "image_id": image_id}
                annotations.append(ids | _convert_instance(person, skeleton))
        info = {"description": "Model-labelled poses"} if labels.is_model_labelled else {}
        content = {"info": info, "images": images, "annotations": annotations}
        write_file(
            get_annotation_path(directory, split),
            json.dumps(content | {"categories": [category]}).encode(),
        )


def _convert_instance(person: Instance, skeleton: Skeleton) -> dict[str, Any]:
    triples = get_flagged_pose(person, skeleton)
    optional = {
        "track_id": person.track_id,
        "actions": None if person.actions is None else sorted(person.actions),
        "bbox_derived": person.has_derived_box or None,
    }
    return {
        "category_id": skeleton.category_id,
        "bbox": convert_box_to_xywh(person.box),
        "area": float(compute_areas(person.box)) if person.area is None else person.area,
        "iscrowd": int(person.crowd),
        "num_keypoints": int((triples[:, 2] > 0).sum()),
        "keypoints": [value for x, y, flag in triples.tolist() for value in (x, y, int(flag))],
    } | {key: value for key, value in optional.items() if value is not None}
