"""The interface of every model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from limbwise.config import Config
from limbwise.errors import LimbwiseError
from limbwise.media.images import MAX_BIT_DEPTH, ImageInput, load_image
from limbwise.media.video import Video
from limbwise.models.people import People
from limbwise.models.saved_model import write_model
from limbwise.models.tracking import Tracker
from limbwise.structures.person import Person
from limbwise.structures.sample import LabelConvention, RegionConstraint
from limbwise.structures.skeleton import Skeleton

DETECTION_INTERVAL = 16
"""In a video, the detector runs at least once in this many frames."""


class Provenance(Config):
    """The content hashes of a model's images, by their role."""

    train: tuple[str, ...] = ()
    """Everything that weights were fitted on, also in the models that it was fine-tuned from."""
    validation: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    complete: bool = False
    """False if the model, or one that it was fine-tuned from, was saved in format 1 or 2."""


class ModelDescription(Config):
    """Everything about a model but its tensors. Defaults are what older formats imply."""

    method: str
    labels: LabelConvention = "person"
    threshold: float
    """The default of `min_score`."""
    max_people: int | None = None
    """The default of `max_people`."""
    bit_depth: int = MAX_BIT_DEPTH
    """The significant bits of 16-bit images."""
    recipe: dict[str, Any]
    """A record of how the model was trained. Loading does not depend on it."""
    provenance: Provenance = Provenance()
    image_size: tuple[int, int] | None = None
    """The most common width and height among the training images."""
    label_format: str | None = None
    """The name of the training labels' format."""

    def get_network_config(self) -> Config:
        """The recipe section `network`, which a fine-tuned model must share."""
        raise NotImplementedError

    def get_inherited_settings(self) -> dict[str, Any]:
        """Further recipe values that a fine-tuned model takes by default."""
        return {}


class Model(ABC):
    """A method implements the abstract members, and adds its class to `MODELS`."""

    draws_boxes: ClassVar[bool] = True
    description: ModelDescription
    skeleton: Skeleton | None
    actions: Sequence[str] = ()
    """The actions that the model scores."""

    def decode_image(self, image: ImageInput) -> np.ndarray:
        """The (height, width, 3) RGB array of uint8 that the network reads."""
        return load_image(image, self.description.bit_depth)

    def predict(
        self, image: ImageInput, max_people: int | None = None, min_score: float | None = None
    ) -> People:
        """Find people, best first, in an image's path, its file's bytes or an array."""
        return self.predict_batch([image], max_people, min_score)[0]

    def predict_batch(
        self,
        images: Sequence[ImageInput],
        max_people: int | None = None,
        min_score: float | None = None,
        *,
        boxes: Sequence[ArrayLike] | None = None,
    ) -> list[People]:
        """One `People` per image.

        `boxes` holds rows of x1, y1, x2, y2 for each image. With it nothing is detected, and each
        result has one instance per box, in that order, whatever it scores.
        """
        limit, threshold = self._resolve_limits(max_people, min_score)
        decoded = list(map(self.decode_image, images))
        if boxes is None:
            results = self._detect(decoded, limit, threshold)
        elif len(boxes) == len(images) and max_people is None and min_score is None:
            results, limit = self._describe(decoded, list(map(_validate_boxes, boxes))), None
        else:
            raise LimbwiseError(
                "boxes needs one array per image, and does not go with max_people or min_score."
            )
        return [
            People(*pair, self.draws_boxes, limit) for pair in zip(results, decoded, strict=True)
        ]

    def can_follow(self, max_people: int | None) -> bool:
        """Whether `predict_next` is faster with the previous frame's state than without."""
        return False

    def predict_next(
        self,
        images: Sequence[np.ndarray],
        states: Sequence[Any],
        max_people: int | None = None,
        min_score: float | None = None,
    ) -> list[tuple[People, Any]]:
        """Each decoded frame's instances and state, given the previous frame's state or None."""
        return [(people, None) for people in self.predict_batch(images, max_people, min_score)]

    def track(
        self,
        frames: str | PathLike[str] | Iterable[ImageInput],
        max_instances: int | None = None,
        min_score: float | None = None,
        *,
        detect_every: int = DETECTION_INTERVAL,
    ) -> Iterator[People]:
        """Yield each frame's instances with their `track_id`, before the next frame is read.

        `frames` is a video's path, or any iterable of images, such as a camera's arrays.
        """
        limit, _ = self._resolve_limits(max_instances, min_score)
        if detect_every < 1:
            raise LimbwiseError(f"detect_every must be at least 1, not {detect_every}.")
        if isinstance(frames, np.ndarray) and frames.shape[2:] in ((), (3,)):
            raise LimbwiseError("frames is one image. Give a list of images, or call predict.")
        video = Video(Path(frames).expanduser()) if isinstance(frames, str | PathLike) else None
        images = video.read_frames() if video else enumerate(cast(Iterable[ImageInput], frames))
        tracker = Tracker(limit)
        state = None
        for position, (index, image) in enumerate(images):
            previous = state if position % detect_every else None
            decoded = self.decode_image(image)
            ((people, state),) = self.predict_next([decoded], [previous], limit, min_score)
            people[:] = tracker.update(index, people)
            people.frame_index = index
            people.time = video.get_seconds(index) if video else None
            yield people

    def predict_within(self, image: np.ndarray, constraint: RegionConstraint) -> list[Person]:
        """The instances that satisfy `constraint`, best first, whatever they score."""
        low, high = constraint.box.reshape(2, 2)

        def is_inside(person: Person) -> bool:
            points = person[constraint.keypoint] if constraint.keypoint else person.keypoints
            return bool(((low <= points) & (points <= high)).all())

        return list(filter(is_inside, self.predict(image, min_score=-np.inf)))

    def search(self, image: ImageInput) -> Any:
        """An object whose `best(count, pinned)` gives alternative poses."""
        raise LimbwiseError(
            "--n-best and --pin need an IDPR model, or an R-CNN with a second stage and "
            "network.keypoint_head=idpr."
        )

    def save(self, folder: str | PathLike[str]) -> None:
        write_model(Path(folder), self.description.model_dump(mode="json"), self.get_tensors())

    def _resolve_limits(
        self, max_people: int | None, min_score: float | None
    ) -> tuple[int | None, float]:
        if max_people is not None and max_people < 1:
            raise LimbwiseError(f"max_people must be at least 1, not {max_people}.")
        if min_score is not None and np.isnan(min_score):
            raise LimbwiseError("min_score must be a number, not NaN.")
        threshold = self.description.threshold if min_score is None else min_score
        return max_people or self.description.max_people, threshold

    @abstractmethod
    def get_tensors(self) -> dict[str, Tensor]:
        """Everything that is saved. The network's names start with `NETWORK_PREFIX`."""

    @classmethod
    @abstractmethod
    def from_stored(cls, stored: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        """The inverse of `save`, for every released format."""

    @abstractmethod
    def _detect(
        self, images: Sequence[np.ndarray], max_people: int | None, min_score: float
    ) -> list[list[Person]]:
        """Each image's instances, best first. Those past `max_people` may be left out."""

    @abstractmethod
    def _describe(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> list[list[Person]]:
        """One instance for each row of each image's (instances, 4) boxes."""


def _validate_boxes(boxes: ArrayLike) -> np.ndarray:
    rows = np.asarray(boxes, float)
    if not rows.size:
        return rows.reshape(0, 4)
    if rows.shape[1:] != (4,) or not np.isfinite(rows).all() or (rows[:, 2:] <= rows[:, :2]).any():
        raise LimbwiseError("boxes must be rows of x1, y1, x2, y2, with x1 < x2 and y1 < y2.")
    return rows
