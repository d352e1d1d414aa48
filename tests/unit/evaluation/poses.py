"""Scoring arrays of LSP poses."""

from pathlib import Path

from limbwise.data.formats.lsp import SKELETON
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.person import create_person_from_pose
from limbwise.structures.sample import Instance, Sample


def evaluate_poses(targets, predicted):
    """Both are (images, 14, 2)."""
    samples = [
        Sample(
            index,
            ImageFile(Path(f"{index}.jpg")),
            (Instance(compute_bounding_box(pose), keypoints=pose),),
            digest=str(index),
        )
        for index, pose in enumerate(targets)
    ]
    people = [[create_person_from_pose(SKELETON, pose, 1)] for pose in predicted]
    return score_predictions(LabelledSplit("test", samples, SKELETON), Predictions(people))
