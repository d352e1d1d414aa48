"""Checks that the labels of every format pass through after reading."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limbwise.data.formats.categories import DIFFICULT_BELOW_PIXELS
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import Instance, Sample


def note_repeated_images(samples: Sequence[Sample], notes: RecordNotes) -> None:
    counts = Counter(sample.source for sample in samples)
    notes["images that are listed again, each time with its own labels"] += [
        source.path.name for source, count in counts.items() if count > 1
    ]


def check_boxes(
    samples: Sequence[Sample], origin: str, context: ReadContext, notes: RecordNotes
) -> None:
    """Report the subject's boxes that are too small to use, or that contradict its keypoints."""
    instance_count = 0
    point_boxes = []
    for sample in samples:
        for instance in sample.people:
            instance_count += 1
            name = sample.path.name
            x1, y1, x2, y2 = instance.box.tolist()
            if max(x2 - x1, y2 - y1) < 1:
                point_boxes.append(name)
                continue
            is_short = y2 - y1 < DIFFICULT_BELOW_PIXELS
            if (
                sample.has_keypoint_labels
                and instance.difficult
                and is_short
                and not instance.crowd
            ):
                notes[
                    f"people under {DIFFICULT_BELOW_PIXELS} pixels high, who are marked difficult"
                ].append(name)
            if _are_keypoints_outside_box(instance):
                notes["instances whose keypoints all lie outside their box"].append(name)
    if point_boxes and len(point_boxes) == instance_count:
        context.problems.append(
            f"{origin}: all {instance_count} boxes have a size under 1 pixel, so nothing can be "
            "trained on or scored. Export a box around each instance, in the format's own units."
        )
    else:
        notes["instances that are ignored because their box is under 1 pixel"] += point_boxes


def _are_keypoints_outside_box(instance: Instance) -> bool:
    points = instance.keypoints
    if points is None:
        return False
    is_inside = (points >= instance.box[:2] - 1) & (points <= instance.box[2:] + 1)
    return not is_inside.all(axis=1).any() and not np.isnan(points).all()


def mask_outside_keypoints(sample: Sample, notes: RecordNotes) -> Sample:
    """Move the keypoints outside the image to `outside_frame`. LSP and FLIC keep theirs."""
    if not sample.has_keypoint_labels:
        return sample
    try:
        size = sample.read_size()
    except LimbwiseError:  # Validation reports an unreadable image.
        return sample

    def mask_instance(instance: Instance) -> Instance:
        if (points := instance.keypoints) is None:
            return instance
        is_outside = (points < -0.5) | (points > size)
        if not is_outside.any():
            return instance
        is_outside = is_outside.any(axis=1, keepdims=True)
        names = [sample.path.name] * int(is_outside.sum())
        notes["keypoints that lie outside their image, and are not trained on"] += names
        return replace(
            instance,
            keypoints=np.where(is_outside, np.nan, points),
            outside_frame=np.where(is_outside, points, np.nan),
        )

    instances = tuple(map(mask_instance, sample.instances))
    return sample if instances == sample.instances else replace(sample, instances=instances)
