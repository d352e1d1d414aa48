"""COCO keypoints, as COCO publishes them and as CVAT, Roboflow and others export them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.data.formats.categories import (
    OTHER_KEYPOINTS_NOTE,
    get_category_label,
    is_too_small,
)
from limbwise.data.formats.coco.areas import find_placeholder_areas
from limbwise.data.formats.coco.layout import (
    create_image_locator,
    find_coco_layout,
    list_coco_splits,
)
from limbwise.data.formats.coco.schema import CocoAnnotation, CocoCategory, CocoFile, CocoImage
from limbwise.data.formats.coco.subject import choose_skeleton
from limbwise.data.formats.keypoint_labels import decode_keypoints, decode_occlusion
from limbwise.data.parsing.json_files import read_json, validate_shape
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box, convert_xywh_to_box
from limbwise.structures.sample import Instance, Sample, Split
from limbwise.structures.skeleton import PERSON, Skeleton


def read_coco(path: Path, split: str, context: ReadContext) -> Split:
    layout = find_coco_layout(path)
    file = layout.files[split]
    with context.collect_notes(path) as notes:
        notes.update(layout.notes)
    content = read_json(file, CocoFile, "a COCO annotation file")
    images = _parse_images(content, file, context)
    categories = _index_categories(content, file)
    annotations = _parse_annotations(content, images, categories, file, context)
    subjects, skeleton = choose_skeleton(categories, list(annotations.values()), file, context)
    labels = {
        category.id: get_category_label(category.name, subjects) for category in categories.values()
    }

    instances: dict[int | str, list[Instance]] = defaultdict(list)
    with context.collect_notes(file) as notes:
        for record in find_placeholder_areas(annotations):
            annotations[record].area = None
            notes[
                "annotations whose area is implausible for their bbox, so that the box's area is "
                "used"
            ].append(record)
        for record, annotation in annotations.items():
            with context.collect_errors():
                label = labels[annotation.category_id]
                if instance := _build_instance(annotation, label, skeleton, file, record, notes):
                    instances[annotation.image_id].append(instance)

    root = path if path.is_dir() else path.parent.parent
    locate_image = create_image_locator(
        root, file, split, [image.file_name for image in images.values()]
    )
    exhaustive_categories = frozenset(labels.values())
    samples = [
        Sample(
            image.id,
            ImageFile(locate_image(image.file_name)),
            tuple(instances[image.id]),
            exhaustive_categories,
            has_keypoint_labels=skeleton is not None,
            size=(round(image.width), round(image.height))
            if image.width and image.height
            else None,
        )
        for image in images.values()
    ]
    return Split(list(map(_assign_clip, samples, images.values())), skeleton)


def _assign_clip(sample: Sample, image: CocoImage) -> Sample:
    if image.video_id is None or not isinstance(image.frame_id, int) or image.frame_id < 0:
        return sample
    return replace(sample, group_id=str(image.video_id), frame_index=image.frame_id)


def _parse_images(
    content: CocoFile, file: Path, context: ReadContext
) -> dict[int | str, CocoImage]:
    images: dict[int | str, CocoImage] = {}
    for number, entry in enumerate(content.images):
        with context.collect_errors():
            image = validate_shape(entry, CocoImage, f"{file}: image {number}")
            if images.setdefault(image.id, image) is not image:
                raise LimbwiseError(f"{file}: two images have the id {image.id}.")
    return images


def _index_categories(content: CocoFile, file: Path) -> dict[int | str, CocoCategory]:
    categories: dict[int | str, CocoCategory] = {}
    for category in content.categories:
        if categories.setdefault(category.id, category) != category:
            raise LimbwiseError(
                f"{file}: two categories have the id {category.id}. Give each its own."
            )
    return categories


def _parse_annotations(
    content: CocoFile,
    images: Mapping[int | str, CocoImage],
    categories: Mapping[int | str, CocoCategory],
    file: Path,
    context: ReadContext,
) -> dict[str, CocoAnnotation]:
    """The valid annotations, by the name that messages give them."""
    if not content.annotations:
        context.add_note(f"{file} has no annotations, so all of its images are background.")
    annotations = {}
    for number, entry in enumerate(content.annotations):
        record = f"annotation {number}"
        with context.collect_errors():
            annotation = validate_shape(entry, CocoAnnotation, f"{file}: {record}")
            if annotation.image_id not in images:
                raise LimbwiseError(
                    f"{file}: {record} names an unlisted image, {annotation.image_id}."
                )
            if annotation.category_id not in categories:
                raise LimbwiseError(
                    f"{file}: {record} names an unlisted category, {annotation.category_id}."
                )
            annotations[record] = annotation
    return annotations


def _build_instance(
    entry: CocoAnnotation,
    label: str,
    skeleton: Skeleton | None,
    file: Path,
    record: str,
    notes: RecordNotes,
) -> Instance | None:
    location = f"{file}: {record}"
    keypoints = None
    occluded = None
    if label == PERSON and entry.keypoints and skeleton:
        count = len(skeleton.keypoints)
        if len(entry.keypoints) != 3 * count:
            raise LimbwiseError(
                f"{location} has {len(entry.keypoints)} keypoint values; {count} keypoints need "
                f"{3 * count}."
            )
        triples = np.array(entry.keypoints, float).reshape(count, 3)
        keypoints = decode_keypoints(triples, notes, record)
        occluded = decode_occlusion(triples)
    elif entry.has_keypoints:
        notes[OTHER_KEYPOINTS_NOTE].append(record)
    if entry.bbox and min(entry.bbox[2:]) < 0:
        raise LimbwiseError(f"{location} has a bbox of negative size. It is x, y, width, height.")
    if entry.bbox and any(entry.bbox):
        box = convert_xywh_to_box(*entry.bbox)
    elif keypoints is not None and np.isfinite(keypoints).any():
        if len(keypoints) == 1:
            raise LimbwiseError(f"{location} needs a bbox: one keypoint says nothing of its size.")
        box = compute_bounding_box(keypoints)
        notes["annotations without a bbox, which get the box around their keypoints"].append(record)
    else:
        notes["annotations that are left out because they have no bbox or keypoints"].append(record)
        return None
    difficult = entry.iscrowd or is_too_small(box, skeleton)
    return Instance(
        box,
        label,
        keypoints,
        entry.actions,
        difficult,
        entry.iscrowd,
        entry.area,
        occluded=occluded,
        track_id=entry.track_id,
        has_derived_box=entry.bbox_derived,
    )


FORMAT = Format("coco", "a .json with images and categories (COCO)", list_coco_splits, read_coco)
