"""One SLEAP file of predicted instances, which refers to the input files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from limbwise.data.writers.sleap import convert_skeleton, create_video_record
from limbwise.inference.writers.base import ResultInfo
from limbwise.inference.writers.spooling import FrameRecord, SpooledInput, SpoolingWriter
from limbwise.media.video import is_video
from limbwise.runtime.outputs import stage_output
from limbwise.structures.skeleton import Skeleton

_FRAMES_PER_BLOCK = 1000
_TABLES = ("frames", "instances", "pred_points")
_PREDICTED_INSTANCE = 1
_ABSENT = -1


class SleapWriter(SpoolingWriter):
    format_name = "slp"

    def list_output_paths(self) -> list[Path]:
        return [self.output_directory / "predictions.slp"]

    def write_records(
        self,
        records: Iterator[FrameRecord],
        inputs: dict[Path, SpooledInput],
        skeleton: Skeleton,
        info: ResultInfo,
    ) -> None:
        """sleap-io would hold all instances in memory, so it writes only the header."""
        import h5py
        import sleap_io

        videos, positions = _create_videos(inputs)
        track_count = max(each.track_count for each in inputs.values())
        header = sleap_io.Labels(
            videos=videos,
            skeletons=[convert_skeleton(skeleton)],
            tracks=[sleap_io.Track(f"track_{number + 1}") for number in range(track_count)],
            provenance={"software": "limbwise", "filtered": info.is_filtered},
        )
        with stage_output(self.list_output_paths()[0]) as temporary_path:
            sleap_io.save_slp(header, str(temporary_path), verbose=False)
            with h5py.File(temporary_path, "a") as file:
                for name in _TABLES:
                    dtype = file[name].dtype
                    del file[name]
                    file.create_dataset(name, (0,), dtype, maxshape=(None,))
                for block in batched(records, _FRAMES_PER_BLOCK):
                    _append_block(file, block, positions)


def _create_videos(
    inputs: Mapping[Path, SpooledInput],
) -> tuple[list[Any], dict[Path, tuple[int, int]]]:
    """SLEAP's videos, and each input's video number and position in it.

    Images of one size form one video.
    """
    groups: dict[object, list[Path]] = defaultdict(list)
    for path, spooled in inputs.items():
        groups[path if is_video(path) else spooled.first_record.shape].append(path)
    videos = []
    positions: dict[Path, tuple[int, int]] = {}
    for number, paths in enumerate(groups.values()):
        record = inputs[paths[0]].first_record
        size = record.shape[1], record.shape[0]
        videos.append(
            create_video_record(
                paths[0] if is_video(paths[0]) else [p.absolute() for p in paths], size
            )
        )
        positions |= {path: (number, position) for position, path in enumerate(paths)}
    return videos, positions


def _append_block(
    file: Any, records: Sequence[FrameRecord], positions: Mapping[Path, tuple[int, int]]
) -> None:
    frame_id, instance_id, point_id = (len(file[name]) for name in _TABLES)
    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in _TABLES}
    for record in records:
        video, position = positions[record.path]
        index = position if record.frame_index is None else record.frame_index
        rows["frames"].append(
            (frame_id, video, index, instance_id, instance_id + len(record.scores))
        )
        for track_id, score, points in zip(
            record.track_ids, record.scores, record.points, strict=True
        ):
            track = _ABSENT if track_id is None else track_id - 1
            point_range = point_id, point_id + len(points)
            rows["instances"].append(
                (
                    instance_id,
                    _PREDICTED_INSTANCE,
                    frame_id,
                    0,
                    track,
                    _ABSENT,
                    score,
                    *point_range,
                    0,
                )
            )
            rows["pred_points"] += [(x, y, True, False, c) for x, y, c in points.tolist()]
            instance_id, point_id = instance_id + 1, point_range[1]
        frame_id += 1
    for name, entries in rows.items():
        start = len(file[name])
        file[name].resize((start + len(entries),))
        file[name][start:] = np.array(entries, file[name].dtype)
