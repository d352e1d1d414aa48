"""What the label writers share: their input, and the copying of images."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limbwise.data.read_context import RecordNotes
from limbwise.data.validation import map_sources
from limbwise.media.images import write_image
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import ImageSource, Instance, Sample, Visibility
from limbwise.structures.skeleton import Skeleton

_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')


class LabelSet(NamedTuple):
    splits: Mapping[str, Sequence[Sample]]
    """Validated samples, by a name that is valid in a path."""
    skeleton: Skeleton
    notes: RecordNotes
    """Receives what the format cannot hold."""
    is_model_labelled: bool = False

    def note_unstored(self, **is_stored: bool) -> None:
        """Count the instances that have a property whose flag is False or absent."""
        for sample in (sample for samples in self.splits.values() for sample in samples):
            for person in sample.people:
                properties = {
                    "boxes": not person.has_derived_box,
                    "identities": person.track_id is not None,
                    "occlusion": person.occluded is not None,
                    "actions": bool(person.actions),
                    "crowds": person.crowd,
                }
                for name, is_present in properties.items():
                    if is_present and not is_stored.get(name):
                        self.notes[f"instances whose {name} the format does not hold"].append(
                            sample.path.name
                        )


def sanitise_name(name: str) -> str:
    return _UNSAFE_CHARACTERS.sub("_", name)[:100] or "_"


def assign_image_names(samples: Iterable[Sample], as_png: bool = False) -> dict[ImageSource, Path]:
    """A distinct DIRECTORY/NAME for each image. A frame is CLIP/img000042.png."""
    names: dict[ImageSource, Path] = {}
    used: set[tuple[str, str]] = set()
    for sample in samples:
        if sample.source in names:
            continue
        directory, stem = sanitise_name(sample.path.parent.name), sanitise_name(sample.path.stem)
        if sample.frame_index is not None:
            directory, stem = sanitise_name(sample.group_id), f"img{sample.frame_index:06d}"
        if directory.casefold() == "images":  # YOLO replaces the last such name with `labels`.
            directory += "_"
        while (directory.casefold(), stem.casefold()) in used:
            directory = f"{directory[:80]}-{len(used)}"
        used.add((directory.casefold(), stem.casefold()))
        is_copied = isinstance(sample.source, ImageFile) and not as_png
        names[sample.source] = Path(directory, stem + (sample.path.suffix if is_copied else ".png"))
    return names


def write_images(samples: Iterable[Sample], names: Mapping[ImageSource, Path], root: Path) -> None:
    """A file is copied if it keeps its suffix, and is otherwise decoded and saved."""
    sample_by_source = {sample.source: sample for sample in samples}

    def write_source(source: ImageSource) -> None:
        path = root / names[source]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, ImageFile) and source.path.suffix.lower() == path.suffix.lower():
            shutil.copyfile(source.path, path)
        else:
            write_image(path, sample_by_source[source].read_image())

    map_sources(write_source, sample_by_source)


def get_stored_pose(person: Instance, skeleton: Skeleton) -> np.ndarray:
    """(keypoints, 2), including the labels outside the image, with NaN for unlabelled ones."""
    pose = np.full((len(skeleton.keypoints), 2), np.nan)
    for points in (person.keypoints, person.outside_frame):
        if points is not None:
            pose = np.where(np.isfinite(points), points, pose)
    return pose


def get_flagged_pose(person: Instance, skeleton: Skeleton) -> np.ndarray:
    """(keypoints, 3): x, y and COCO's visibility, with zeros for an unlabelled keypoint."""
    pose = get_stored_pose(person, skeleton)
    is_occluded = False if person.occluded is None else person.occluded
    flags = np.where(is_occluded, Visibility.OCCLUDED, Visibility.VISIBLE) * np.isfinite(pose[:, 0])
    return np.column_stack([np.nan_to_num(pose), flags])
