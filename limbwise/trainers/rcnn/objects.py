"""Object scores for context rescoring, from another detector's COCO results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from limbwise.data.results.reader import read_results
from limbwise.models.rcnn.scoring import score_nearby_objects
from limbwise.runtime.progress import console
from limbwise.structures.boxes import convert_xywh_to_box
from limbwise.structures.sample import ImageSource, Sample, stack_boxes


def read_object_scores(
    path: Path, category_ids: Sequence[int], samples: Sequence[Sample]
) -> dict[ImageSource, np.ndarray]:
    """By image path, (people, categories): each category's best score near each person."""
    notes: list[str] = []
    matched = read_results(path, samples, category_ids, notes)
    if incomplete_count := sum(
        result.bbox is None or result.category_id is None for each in matched for result in each
    ):
        notes.append(
            f"{incomplete_count} results in {path} lack bbox or category_id and are not used."
        )
    for note in notes:
        console.print(note, markup=False)
    object_scores = {}
    for sample, results in zip(samples, matched, strict=True):
        with_boxes = [(result.bbox, result) for result in results if result.bbox is not None]
        boxes = np.reshape([convert_xywh_to_box(*bbox) for bbox, _ in with_boxes], (-1, 4))
        scores = [
            [result.score * (result.category_id == category_id) for category_id in category_ids]
            for _, result in with_boxes
        ]
        object_scores[sample.source] = score_nearby_objects(
            torch.tensor(stack_boxes(sample.people)),
            torch.tensor(boxes),
            torch.tensor(scores, dtype=torch.float64).view(len(boxes), len(category_ids)),
        ).numpy()
    return object_scores
