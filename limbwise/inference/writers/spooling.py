"""The base of formats whose header lists every identity, which is known only at the end."""

import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from limbwise.inference.sources import Frame
from limbwise.inference.writers.base import ResultInfo, WriteFunction, Writer
from limbwise.models.people import People
from limbwise.structures.skeleton import Skeleton


class FrameRecord(NamedTuple):
    path: Path
    frame_index: int | None
    """None for an image."""
    shape: tuple[int, ...]
    track_ids: list[int | None]
    scores: list[float]
    points: np.ndarray
    """(instances, keypoints, 3): x, y and confidence."""


class SpooledInput(NamedTuple):
    first_record: FrameRecord
    track_count: int
    instance_count: int
    """The most in one frame."""


class SpoolingWriter(Writer):
    """Keeps the records in an anonymous temporary file, so that memory does not grow."""

    format_name: ClassVar[str]

    @staticmethod
    def encode(frame: Frame, people: People) -> FrameRecord:
        points = [np.column_stack([person.keypoints, person.keypoint_scores]) for person in people]
        return FrameRecord(
            frame.path,
            frame.frame_index,
            people.image.shape,
            [person.track_id for person in people],
            [person.score for person in people],
            np.array(points, float),
        )

    @contextmanager
    def open(self, info: ResultInfo) -> Iterator[WriteFunction]:
        skeleton = info.require_skeleton(self.format_name)
        inputs: dict[Path, SpooledInput] = {}

        def append_record(frame: Frame, record: FrameRecord) -> None:
            known = inputs.get(record.path) or SpooledInput(record, 0, 0)
            inputs[record.path] = known._replace(
                track_count=max([known.track_count, *filter(None, record.track_ids)]),
                instance_count=max(known.instance_count, len(record.scores)),
            )
            pickle.dump(record, spool)

        def read_records(size: int) -> Iterator[FrameRecord]:
            spool.seek(0)
            while spool.tell() < size:
                yield pickle.load(spool)

        self.output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self.output_directory) as spool:
            yield append_record
            self.write_records(read_records(spool.tell()), inputs, skeleton, info)

    @abstractmethod
    def write_records(
        self,
        records: Iterator[FrameRecord],
        inputs: dict[Path, SpooledInput],
        skeleton: Skeleton,
        info: ResultInfo,
    ) -> None:
        """`records` are those of all images, and then of each video."""
