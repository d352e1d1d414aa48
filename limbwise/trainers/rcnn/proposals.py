"""External proposals, as one file per image, which workers read directly."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io

from limbwise.data.proposals import (
    ProposalFormat,
    find_proposal_file,
    read_proposals,
    run_selective_search,
)
from limbwise.media.sources import ImageFile
from limbwise.runtime.cache import Stage
from limbwise.runtime.sharding import map_items
from limbwise.runtime.storage import StoredPath, get_local_file, list_names, write_file
from limbwise.structures.sample import ImageSource, Sample, compute_fingerprint
from limbwise.trainers.run import Run

_PROPOSALS_STAGE = Stage("proposals", version=1)


@dataclass(frozen=True)
class StoredProposals:
    files: Mapping[ImageSource, StoredPath]
    """By image path."""
    file_format: ProposalFormat
    key: str
    """Identifies the files' content in a stage's cache key."""

    def read_boxes(self, sample: Sample) -> np.ndarray:
        return read_proposals(get_local_file(self.files[sample.source]), self.file_format)


def find_proposals(
    directory: Path, file_format: ProposalFormat, samples: Sequence[Sample]
) -> StoredProposals:
    files = {sample.source: find_proposal_file(directory, sample.path) for sample in samples}
    return StoredProposals(
        files,
        file_format,
        file_format + compute_fingerprint([Sample(0, ImageFile(file)) for file in files.values()]),
    )


def search_proposals(run: Run, samples: Sequence[Sample]) -> StoredProposals:
    def list_files(directory: StoredPath) -> dict[ImageSource, StoredPath]:
        return {
            sample.source: directory / f"{index:07d}.mat" for index, sample in enumerate(samples)
        }

    def write_files(directory: StoredPath) -> None:
        existing = list_names(directory)
        files = list_files(directory)
        missing = [
            (each, files[each.source])
            for each in samples
            if files[each.source].name not in existing
        ]
        with run.executor.open_pool(lambda: None) as pool:
            map_items(pool, _write_proposals, missing, "Selective search")

    directory = run.cache.run(
        _PROPOSALS_STAGE,
        [compute_fingerprint([Sample(0, sample.source) for sample in samples])],
        write_files,
    )
    return StoredProposals(list_files(directory), "selective_search", directory.name)


def _write_proposals(_: object, item: tuple[Sample, StoredPath]) -> None:
    sample, file = item
    boxes = run_selective_search(sample.read_image()) - np.array([0, 0, 1, 1])
    scipy.io.savemat(content := io.BytesIO(), {"boxes": boxes})
    write_file(file, content.getvalue())
