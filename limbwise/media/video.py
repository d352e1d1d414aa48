"""Reading video, a frame at a time. PyAV is imported only when a video is opened."""

from __future__ import annotations

import atexit
import os
import re
import sys
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from threading import Lock, local
from typing import TYPE_CHECKING

import cv2
import numpy as np

from limbwise.errors import LimbwiseError
from limbwise.media.video_packets import (
    PacketIndex,
    estimate_frame_count,
    get_frame_rate,
    index_packets,
    open_video,
    read_packets,
)

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})
ALL_FRAMES = range(sys.maxsize)
_RECENT_FRAME_COUNT = 2
_PACKET_INDEX_LOCK = Lock()  # Indexing a Matroska file changes FFmpeg's global log level.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video:
    """A video file, with its `rate` in frames per second and its estimated `length` in frames."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_video(path) as (container, stream):
            self.rate = get_frame_rate(stream)
            self.length = estimate_frame_count(container, stream)

    def count_frames(self) -> int:
        """From the packets, so it is more reliable than `length`."""
        return _get_packet_index(self.path).frame_count

    def get_seconds(self, index: int) -> float:
        """The time at which a player shows frame `index`, which is 0 for the first frame."""
        seconds = self._frame_seconds
        return seconds[index] if index < len(seconds) else float(index / self.rate)

    def read_frames(self, selection: range = ALL_FRAMES) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each selected, intact frame's 0-based index and RGB image, as a player shows it.

        Raises:
            LimbwiseError: After the last frame, if frames were skipped. It lists their indices.
        """
        from av.video.reformatter import VideoReformatter

        reformatter = VideoReformatter()
        unread_ranges = []
        next_index = selection.start
        read_count = 0
        display_matrix = None
        with closing(_decode_frames(self.path, selection.start)) as frames:
            for index, frame in frames:
                if unread := range(next_index, min(index, selection.stop)):
                    unread_ranges.append(unread)
                next_index = max(next_index, index + 1)
                if frame is not None and index in selection:
                    if display_matrix is None:
                        display_matrix = _get_display_matrix(frame)
                    read_count += 1
                    yield index, _orient_image(_convert_to_rgb(frame, reformatter), display_matrix)
                if next_index >= selection.stop:
                    break
        if unread_ranges or not (index or read_count):
            frame_count = index if frame is None else None
            raise LimbwiseError(
                f"{self.path} is truncated or corrupt: "
                f"{_describe_unread_frames(unread_ranges, read_count, frame_count)}. "
                "Replace it with a whole copy."
            )
        if not read_count:
            raise LimbwiseError(
                f"{self.path} has {index} frames, so --frames selects none from {selection.start}."
            )

    @cached_property
    def _frame_seconds(self) -> Sequence[float]:
        return _get_packet_index(self.path).frame_seconds


class _FrameCursor(local):
    """Each thread's open decoder, so that reads in ascending order decode every frame once."""

    key: object = None
    frames: Generator[tuple[int, VideoFrame | None]]
    recent: deque[tuple[int, VideoFrame]]
    """The last frames that were read, so that overlapping windows need no seek."""

    def decode_frame(self, path: Path, index: int) -> VideoFrame | None:
        packet_index = _get_packet_index(path)
        key = os.getpid(), packet_index  # A forked process must not share the file's offset.
        if key == self.key and (recent := dict(self.recent).get(index)) is not None:
            return recent
        keyframe_index, _ = _find_keyframe(packet_index, index)
        if key != self.key or not keyframe_index <= self.recent[-1][0] + 1 <= index:
            self.frames = _decode_frames(path, index, "SLICE")
            self.recent = deque(maxlen=_RECENT_FRAME_COUNT)
        self.key = None
        for next_index, frame in self.frames:
            if next_index == index and frame is not None:
                self.key = key
                self.recent.append((index, frame))
                return frame
            if next_index >= index:
                break
        return None


_FRAME_CURSOR = _FrameCursor()
atexit.register(vars(_FRAME_CURSOR).clear)  # Closes the decoder while PyAV is still imported.


def read_frame(path: Path, index: int) -> np.ndarray:
    """The image that `Video.read_frames` yields at `index`."""
    from av.video.reformatter import VideoReformatter

    frame = _FRAME_CURSOR.decode_frame(path, index)
    if frame is None:
        raise LimbwiseError(
            f"{path} has no intact frame {index} (counted from 0). Check the frame index, or "
            "replace the video with a whole copy."
        )
    return _orient_image(_convert_to_rgb(frame, VideoReformatter()), _get_display_matrix(frame))


def parse_frame_range(text: str | None) -> range:
    """`START:STOP:STEP` as in a Python slice, without negative numbers. None selects all frames."""
    parts = [part.strip() for part in (text or ":").split(":")]
    if 2 <= len(parts) <= 3 and all(re.fullmatch(r"[0-9]{0,18}", part) for part in parts):
        defaults = (ALL_FRAMES.start, ALL_FRAMES.stop, ALL_FRAMES.step)
        start, stop, step = (int(a or b) for a, b in zip([*parts, ""], defaults, strict=False))
        if step and start < stop:
            return range(start, stop, step)
    raise LimbwiseError(
        f"Write --frames as START:STOP or START:STOP:STEP with START < STOP, such as 100:200 or "
        f"::10, not '{text}'."
    )


@lru_cache(maxsize=64)
def _index_packets_cached(path: Path, _mtime_ns: int) -> PacketIndex:
    return index_packets(path)


def _get_packet_index(path: Path) -> PacketIndex:
    with _PACKET_INDEX_LOCK:
        if not path.is_file():
            return index_packets(path)  # It raises the error that names the cause.
        return _index_packets_cached(path.absolute(), path.stat().st_mtime_ns)


def _find_keyframe(packet_index: PacketIndex, index: int) -> tuple[int, int]:
    """The frame index and packet number at which decoding can start in order to reach `index`."""
    keyframes = packet_index.keyframe_indices.items() if packet_index.is_exact else ()
    # An edit list can hide a keyframe at index 0, so frames cannot be counted from it.
    return max(((i, number) for number, i in keyframes if 0 < i <= index), default=(0, 0))


def _decode_frames(
    path: Path, start: int, thread_type: str = "AUTO"
) -> Generator[tuple[int, VideoFrame | None]]:
    """Yield the intact frames with their indices, and finally the frame count with None.

    The first is at or before `start`. Frames depend on earlier ones, so an error invalidates all
    frames until the next keyframe.
    """
    packet_index = _get_packet_index(path)
    next_index, first_number = _find_keyframe(packet_index, start)
    if not packet_index.corrupt_numbers:
        has_started = not first_number
        for number, frame in _decode_packets(path, packet_index, thread_type, first_number):
            # B-frames that are stored after a keyframe can be displayed before it.
            has_started |= number == first_number
            if has_started:
                if frame is None:
                    break
                yield next_index, frame
                next_index += 1
        else:
            if has_started:
                yield next_index, None
                return

    # Frame threads report errors late, so a corrupt video is decoded again without them.
    index = 0
    error_number: int | None = None  # The packet of the last error, until decoding recovers.
    first_valid_number = 0
    for number, frame in _decode_packets(path, packet_index, "SLICE"):
        if number < first_valid_number:
            continue
        if frame is None:
            error_number = max(number, error_number or 0)
            continue
        if error_number is not None:
            is_keyframe = frame.key_frame and number in packet_index.keyframe_indices
            if not is_keyframe or number < error_number:
                continue
            index = max(index, packet_index.keyframe_indices[number])
            first_valid_number = number
            error_number = None
        if index >= next_index:
            yield index, frame
        index += 1
    frame_count = index if error_number is None else max(index + 1, packet_index.frame_count)
    yield max(frame_count, next_index), None


def _decode_packets(
    path: Path, packet_index: PacketIndex, thread_type: str, first_number: int = 0
) -> Generator[tuple[int, VideoFrame | None]]:
    """Yield each frame in display order with its packet's number, and None for each error."""
    import av

    with open_video(path) as (container, stream):
        stream.cctx.thread_type = thread_type
        # The final None drains the decoder.
        packets = enumerate(chain(read_packets(container, stream), [None]))
        for number, packet in islice(packets, first_number, None):
            if number in packet_index.corrupt_numbers:
                yield number, None
                continue
            if packet is not None:
                packet.pts = number  # The decoder copies it to the packet's frame.
            try:
                frames = stream.cctx.decode(packet)
            except av.FFmpegError:
                yield number, None
                continue
            for frame in frames:
                source_number = number if frame.pts is None else frame.pts
                yield source_number, None if frame.is_corrupt else frame


def _describe_unread_frames(
    unread_ranges: list[range], read_count: int, frame_count: int | None
) -> str:
    if not read_count:
        return "none of its frames can be read"
    indices = ", ".join(
        f"{unread[0]}-{unread[-1]}" if len(unread) > 1 else str(unread[0])
        for unread in unread_ranges
    )
    if unread_ranges[-1].stop == frame_count:  # Not every container states its frame count.
        indices += " and any later ones"
    return f"{read_count} frames were read, but not frames {indices} (counted from 0)"


def _convert_to_rgb(frame: VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
    """8-bit RGB. HDR frames, which phones record by default, are mapped to BT.709."""
    from av.video.reformatter import ColorPrimaries, ColorTrc

    is_hdr = frame.color_trc in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
    return reformatter.reformat(
        frame,
        format="rgb24",
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
    ).to_ndarray()


def _get_display_matrix(frame: VideoFrame) -> np.ndarray:
    """The (2, 2) matrix that maps a stored pixel's row vector (x, y) to the displayed one."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    return np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def _orient_image(image: np.ndarray, display_matrix: np.ndarray) -> np.ndarray:
    """Apply the quarter turns and mirroring of `display_matrix`."""
    if abs(display_matrix[0, 1]) > abs(display_matrix[0, 0]):
        image = cv2.transpose(image)
        display_matrix = display_matrix[::-1]
    if display_matrix[0, 0] < 0:
        image = cv2.flip(image, 1)
    if display_matrix[1, 1] < 0:
        image = cv2.flip(image, 0)
    return np.ascontiguousarray(image)
