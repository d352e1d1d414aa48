"""What a model returns for one person."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from limbwise.structures.boxes import compute_bounding_box, convert_box_to_xywh
from limbwise.structures.skeleton import Skeleton


@dataclass(frozen=True, eq=False)
class Person:
    """Coordinates are 0-based pixels of the original image."""

    score: float
    box: np.ndarray
    """x1, y1, x2, y2."""
    skeleton: Skeleton | None = field(repr=False)
    keypoints: np.ndarray = field(repr=False)
    """(keypoints, 2); no rows from a model that was trained without poses."""
    keypoint_scores: np.ndarray = field(repr=False)
    actions: dict[str, float] = field(default_factory=dict)
    """For each action, the score that this is a person who does it."""
    track_id: Any = None
    """The identity that a tracker assigned: 1, 2, 3... A result file may hold strings too."""
    status: Literal["predicted", "smoothed", "interpolated"] = "predicted"
    """`interpolated` is an instance that the model did not find, in a gap of its track."""

    def __getitem__(self, name: str) -> np.ndarray:
        """The x and y of one keypoint."""
        names = self.skeleton.keypoints if self.skeleton else ()
        return dict(zip(names, self.keypoints, strict=True))[name]

    @property
    def action(self) -> str | None:
        """The action with the highest score."""
        return max(self.actions, key=self.actions.__getitem__, default=None)

    def to_coco(self) -> dict[str, Any]:
        """The fields of a COCO result, and `actions`."""
        triples = np.column_stack([self.keypoints.astype(float).round(3), self.keypoint_scores])
        return {
            "category_id": self.skeleton.category_id if self.skeleton else 1,
            "score": self.score,
            "bbox": [round(value, 3) for value in convert_box_to_xywh(self.box)],
            "keypoints": triples.ravel().tolist(),
            "actions": self.actions,
            **({} if self.track_id is None else {"track_id": self.track_id}),
            **({} if self.status == "predicted" else {"status": self.status}),
        }


def create_person_from_pose(
    skeleton: Skeleton,
    keypoints: np.ndarray,
    score: float,
    keypoint_scores: np.ndarray | None = None,
) -> Person:
    """A person whose box is the bounding box of `keypoints`."""
    scores = np.ones(len(keypoints)) if keypoint_scores is None else keypoint_scores
    return Person(score, compute_bounding_box(keypoints), skeleton, keypoints, scores)
