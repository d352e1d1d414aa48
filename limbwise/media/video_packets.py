"""Opening video containers, and finding from their packets which frames they should hold."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from limbwise.errors import LimbwiseError

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

# FFmpeg picks the demuxer by content. None of these opens another file or an address, as the
# playlist demuxers do.
_ALLOWED_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,dv,gif,h264,hevc,m4v,mpegvideo,mjpeg"
_DEFAULT_FRAME_RATE = 30


@dataclass(frozen=True, eq=False)
class PacketIndex:
    """A packet's number is its 0-based position in the output of `read_packets`."""

    keyframe_indices: dict[int, int]
    """The frame index of each keyframe, by packet number."""
    corrupt_numbers: set[int]
    """The numbers of the packets that are incomplete, or inside which corrupt data may begin.

    It includes the number after the last packet if packets are missing at the end.
    """
    frame_count: int
    """Including the lost frames."""
    is_exact: bool = False
    """Whether `keyframe_indices` comes from stored timestamps alone, with no estimate."""
    frame_seconds: Sequence[float] = ()
    """Each frame's time since the first. Empty if the frame rate must supply it."""


class _PacketInfo(NamedTuple):
    pts: int
    dts: int
    byte_offset: int
    is_keyframe: bool
    is_displayed: bool
    """False for a frame that an edit list hides."""


@contextmanager
def open_video(path: Path, **options: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The container and its main video stream. `options` are FFmpeg's format options."""
    import av

    message = f"{path} is truncated or not a video. Replace it with a whole copy."
    try:
        # Absolute, so that FFmpeg takes no part of a name for a protocol.
        container = av.open(
            str(path.absolute()),
            "r",
            container_options={"format_whitelist": _ALLOWED_DEMUXERS, **options},
        )
    except (FileNotFoundError, PermissionError) as error:
        raise LimbwiseError(f"{path} cannot be read: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise LimbwiseError(message) from error
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise LimbwiseError(message)
        if stream.cctx is None:
            raise LimbwiseError(f"{path} is in an unknown codec. Convert it to H.264.")
        yield container, stream


def get_frame_rate(stream: VideoStream) -> Fraction:
    """In frames per second; the mean if the rate is variable."""
    rate = stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE
    return Fraction(rate.numerator, rate.denominator)


def estimate_frame_count(container: InputContainer, stream: VideoStream) -> int:
    """From the header alone; 0 if it states neither a count nor a duration."""
    return stream.frames or round(_get_duration_seconds(container, stream) * get_frame_rate(stream))


def read_packets(container: InputContainer, stream: VideoStream) -> Iterator[Packet[VideoStream]]:
    """The non-empty packets in decoding order. A demuxer error becomes a last, corrupt packet."""
    import av

    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError:
        placeholder: Any = av.Packet(1)
        placeholder.is_corrupt = True
        yield placeholder


def index_packets(path: Path) -> PacketIndex:
    """Read every packet of the video stream, without decoding it."""
    with open_video(path) as (container, stream):
        stored_entry_count = len(stream.index_entries)
        if container.format.name.startswith("matroska"):
            packets, corrupt_numbers = _scan_matroska(path)
        else:
            packets, corrupt_numbers = _scan_packets(container, stream, [])
        if container.format.name == "avi" and packets:
            return _index_avi(stream, packets, corrupt_numbers, stored_entry_count)
        return _index_by_timestamp(container, stream, packets, corrupt_numbers)


def _scan_packets(
    container: InputContainer, stream: VideoStream, demuxer_log: list[tuple[int, str, str]]
) -> tuple[list[_PacketInfo], set[int]]:
    """The packets and the corrupt ones' numbers. FFmpeg appends to `demuxer_log` meanwhile."""
    packets: list[_PacketInfo] = []
    corrupt_numbers = set()
    iterator = read_packets(container, stream)
    pts = 0
    for number in count():
        packet = next(iterator, None)
        if any(source == container.format.name for _, source, _ in demuxer_log):
            corrupt_numbers.add(max(0, number - 1))
        demuxer_log.clear()
        if packet is None:
            break
        if packet.is_corrupt:
            corrupt_numbers.add(number)
        pts = pts + 1 if packet.pts is None else packet.pts
        dts = pts if packet.dts is None else packet.dts
        packets.append(
            _PacketInfo(pts, dts, packet.pos or 0, packet.is_keyframe, not packet.is_discard)
        )
    return packets, corrupt_numbers


def _scan_matroska(path: Path) -> tuple[list[_PacketInfo], set[int]]:
    """This demuxer skips corrupt data, and reports that only in FFmpeg's log."""
    from av import logging

    previous_level = logging.get_level()
    previous_skip_repeated = logging.get_skip_repeated()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        # The smallest probesize prevents read-ahead, so each error is logged at its own packet.
        with logging.Capture() as log, open_video(path, probesize="32") as (container, stream):
            return _scan_packets(container, stream, log)
    finally:
        logging.set_level(previous_level)
        logging.set_skip_repeated(previous_skip_repeated)


def _index_avi(
    stream: VideoStream,
    packets: list[_PacketInfo],
    corrupt_numbers: set[int],
    stored_entry_count: int,
) -> PacketIndex:
    """AVI stores no timestamps, so packets are matched to the file's index by byte offset."""
    offsets = [entry.pos for entry in stream.index_entries]
    decoder_delay = packets[0].pts - packets[0].dts
    keyframe_indices = {}
    lost_count = 0
    for number, packet in enumerate(packets):
        entry_number = bisect_right(offsets, packet.byte_offset) - 1
        if entry_number > number + lost_count:
            corrupt_numbers.add(max(0, number - 1))
            lost_count = entry_number - number
        if packet.is_keyframe:
            # B-frames that are stored after a keyframe can be displayed before it.
            leading_count = packet.pts - packet.dts - decoder_delay if stream.video_delay else 0
            keyframe_indices[number] = number + lost_count + leading_count

    frame_count = max(len(offsets), len(packets) + lost_count)
    # The header also counts empty frames, so it is consulted only if the index is missing. FFmpeg
    # then adds index entries as it reads, and reduces the duration of a truncated file.
    if len(offsets) > stored_entry_count or (stream.duration or 0) < stream.frames:
        frame_count = max(frame_count, len(packets) + stream.frames - packets[-1].dts - 1)
    if frame_count > len(packets) + lost_count:
        corrupt_numbers.add(len(packets))
    seconds = () if corrupt_numbers else _convert_to_seconds((p.dts for p in packets), stream)
    return PacketIndex(keyframe_indices, corrupt_numbers, frame_count, frame_seconds=seconds)


def _index_by_timestamp(
    container: InputContainer,
    stream: VideoStream,
    packets: list[_PacketInfo],
    corrupt_numbers: set[int],
) -> PacketIndex:
    """Count the packets between keyframes, or use the frame rate where packets were lost."""
    timestamps = sorted(packet.pts for packet in packets if packet.is_displayed)
    frames_per_tick = float(stream.time_base) * get_frame_rate(stream)
    declared_count = estimate_frame_count(container, stream)
    is_mp4 = container.format.name.startswith("mov")
    # MPEG streams have a constant frame rate, and their demuxers lose packets without an error.
    loses_silently = container.format.name.startswith("mpeg")
    loss_timestamps = [
        timestamp
        for number, packet in enumerate(packets)
        if number in corrupt_numbers
        for timestamp in (packet.dts, packet.pts)
    ]

    keyframe_indices = {}
    lost_count = 0
    start = min([stream.start_time or 0, *timestamps[:1]])
    for number, packet in enumerate(packets):
        if not packet.is_keyframe:
            continue
        rank = bisect_left(timestamps, packet.pts)
        if not is_mp4 and (loses_silently or any(start <= t < packet.pts for t in loss_timestamps)):
            expected_count = min(
                round((packet.pts - start) * frames_per_tick), declared_count or rank
            )
            lost_count += max(0, expected_count - (rank - bisect_left(timestamps, start)))
        keyframe_indices[number] = rank + lost_count
        start = packet.pts

    frame_count = received_count = len(timestamps) + lost_count
    if is_mp4:  # Its sample table lists every frame.
        frame_count = sum(entry.size > 0 and not entry.is_discard for entry in stream.index_entries)
    elif not declared_count:
        frame_count += len(packets) - 1 in corrupt_numbers
    elif any(t >= start for t in loss_timestamps):
        frame_count = max(frame_count, declared_count)
    if frame_count > received_count:
        corrupt_numbers.add(len(packets))
    is_exact = container.format.name.startswith(("mov", "matroska")) and not corrupt_numbers
    seconds = _convert_to_seconds(timestamps, stream) if is_exact else ()
    return PacketIndex(keyframe_indices, corrupt_numbers, frame_count, is_exact, seconds)


def _convert_to_seconds(timestamps: Iterable[int], stream: VideoStream) -> Sequence[float]:
    ticks = sorted(timestamps)
    tick_seconds = float(stream.time_base)
    return array("d", ((tick - ticks[0]) * tick_seconds for tick in ticks))


def _get_duration_seconds(container: InputContainer, stream: VideoStream) -> float:
    """The video stream's duration if it is stated, since the audio can be longer."""
    import av

    if stream.duration:
        return stream.duration * float(stream.time_base)
    end_seconds = (container.duration or 0) / av.time_base
    with suppress(KeyError, ValueError):
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        end_seconds = 3600 * hours + 60 * minutes + seconds
    return max(0, end_seconds - (stream.start_time or 0) * float(stream.time_base))
