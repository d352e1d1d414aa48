"""The frames that a model is run on: image files, video frames and labelled samples."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from limbwise.data.read_context import ReadContext
from limbwise.data.results.reader import assign_image_ids
from limbwise.errors import LimbwiseError
from limbwise.media.images import is_image, list_files
from limbwise.media.sources import ImageFile
from limbwise.media.video import ALL_FRAMES, Video, is_video
from limbwise.structures.sample import ImageSource, RegionConstraint


@dataclass(frozen=True)
class Frame:
    """One input image."""

    image_id: int | str
    path: Path
    """The image or video file, as the user named it."""
    image: ImageSource | np.ndarray
    """A source is decoded by the worker that predicts on it."""
    video: Video | None = None
    frame_index: int | None = None
    constraint: RegionConstraint | None = None
    """Restricts the detections, where a benchmark's protocol says so."""
    boxes: np.ndarray | None = None
    """Known instances to describe, besides the detections."""
    time: float | None = None
    """For a video frame, the seconds since the first frame."""

    def read_image(self, bit_depth: int) -> np.ndarray:
        return self.image if isinstance(self.image, np.ndarray) else self.image.read(bit_depth)


class FileSource:
    """The images among `paths` and then each video's frames. `context` collects read errors."""

    def __init__(
        self, paths: Sequence[Path], context: ReadContext, selection: range = ALL_FRAMES
    ) -> None:
        self.selection = selection
        self._context = context
        self._image_paths = [path for path in paths if not is_video(path)]
        self._videos = []
        for path in filter(is_video, paths):
            with context.collect_errors():
                self._videos.append(Video(path))

    def estimate_frame_count(self) -> int:
        start, stop, step = self.selection.start, self.selection.stop, self.selection.step
        counts = (len(range(start, min(stop, video.length), step)) for video in self._videos)
        return len(self._image_paths) + sum(counts)

    def __iter__(self) -> Iterator[Frame]:
        image_ids = assign_image_ids(self._image_paths)
        for image_id, path in zip(image_ids, self._image_paths, strict=True):
            yield Frame(image_id, path, ImageFile(path.absolute()))
        frame_ids = count(max(image_ids, default=0) + 1)
        for video in self._videos:
            with self._context.collect_errors():
                for index, image in video.read_frames(self.selection):
                    time = video.get_seconds(index)
                    yield Frame(next(frame_ids), video.path, image, video, index, time=time)


def find_input_files(given_paths: Sequence[Path], excluded: Container[Path]) -> list[Path]:
    """Each image and video in or below `given_paths` once, without the resolved `excluded`."""
    by_resolved_path: dict[Path, Path] = {}
    for given in given_paths:
        if not given.exists():
            raise LimbwiseError(f"{given} does not exist. Give images, videos or directories.")
        paths = [given]
        if given.is_dir():
            paths = [path for path in list_files(given) if is_image(path) or is_video(path)]
        if not paths:
            raise LimbwiseError(f"{given} holds no images or videos.")
        for path in paths:
            by_resolved_path.setdefault(path.resolve(), path)
    return [path for resolved, path in by_resolved_path.items() if resolved not in excluded]
