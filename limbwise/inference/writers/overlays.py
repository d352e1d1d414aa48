"""Each input with its instances drawn on it: a JPEG per image, and an MP4 per video."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from limbwise.inference.sources import Frame
from limbwise.inference.writers.base import ResultInfo, WriteFunction, Writer, assign_output_stems
from limbwise.media.images import encode_image
from limbwise.media.video import is_video
from limbwise.media.video_writing import open_video_writer
from limbwise.models.people import People
from limbwise.runtime.outputs import is_output, stage_output

OVERLAY_DIRECTORY = "overlays"


class OverlayWriter(Writer):
    def __init__(self, output_directory: Path, input_paths: Sequence[Path]) -> None:
        super().__init__(output_directory, input_paths)
        self._overlay_paths = {}
        for path, stem in assign_output_stems(input_paths).items():
            suffix = ".mp4" if is_video(path) else ".jpg"
            self._overlay_paths[path] = output_directory / OVERLAY_DIRECTORY / f"{stem}{suffix}"

    def list_output_paths(self) -> list[Path]:
        return list(self._overlay_paths.values())

    @staticmethod
    def encode(frame: Frame, people: People) -> np.ndarray | bytes:
        return people.draw() if frame.video else encode_image(people.draw(), ".jpg")

    @contextmanager
    def open(self, info: ResultInfo) -> Iterator[WriteFunction]:
        open_videos: dict[Path, Callable[[np.ndarray, int], None]] = {}

        def write_overlay(frame: Frame, overlay: Any) -> None:
            path = self._overlay_paths[frame.path]
            if frame.video is None:
                with stage_output(path) as temporary_path:
                    temporary_path.write_bytes(overlay)
                return
            if path not in open_videos:
                stack.close()  # Finishes the previous video.
                open_videos.clear()
                writer = open_video_writer(path, frame.video.rate, overlay.shape)
                open_videos[path] = stack.enter_context(writer)
            open_videos[path](overlay, info.selection.index(frame.frame_index or 0))

        with ExitStack() as stack:
            yield write_overlay


def find_previous_overlays(output_directory: Path) -> dict[Path, os.stat_result]:
    """The unmodified overlays of earlier calls, by resolved path."""
    paths = (output_directory / OVERLAY_DIRECTORY).glob("*")
    return {p.resolve(): p.stat() for p in paths if p.suffix in (".jpg", ".mp4") and is_output(p)}


def remove_stale_overlays(previous_overlays: Mapping[Path, os.stat_result]) -> None:
    """Delete those that were not rewritten, because they show other predictions."""
    for path, previous in previous_overlays.items():
        with suppress(FileNotFoundError):
            current = path.lstat()
            if os.path.samestat(current, previous) and current.st_mtime_ns == previous.st_mtime_ns:
                path.unlink()
