"""What a model returns for one image."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np

from limbwise.media.drawing import draw_people
from limbwise.media.images import encode_image, write_image
from limbwise.structures.person import Person


class People(list[Person]):
    """The predicted instances, best first, with their image."""

    frame_index: int | None = None
    time: float | None = None
    """For a video file's frame, the seconds since its first frame."""

    def __init__(
        self, people: Iterable[Person], image: np.ndarray, boxes: bool, limit: int | None = None
    ) -> None:
        candidates = list(people)
        super().__init__(candidates[:limit])
        self.omitted_count = len(candidates) - len(self)
        """The number of instances that reached the threshold, but were past `limit`."""
        self.image, self._boxes = image, boxes

    def draw(self) -> np.ndarray:
        """A copy of the image with the people on it, as (height, width, 3) RGB."""
        return draw_people(self.image, self, self._boxes, self.frame_index)

    def save(self, path: str | PathLike[str]) -> None:
        """Write that drawing in the format of the path's suffix."""
        write_image(Path(path).expanduser(), self.draw())

    def _repr_jpeg_(self) -> bytes:
        """Notebooks show this."""
        return encode_image(self.draw(), ".jpg")
