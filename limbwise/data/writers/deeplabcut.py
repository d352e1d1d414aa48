"""Writing a DeepLabCut project. Several splits become one project each."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from limbwise.data.formats.projects.deeplabcut import CONFIG_FILE, LABEL_DIRECTORY
from limbwise.data.writers.base import LabelSet, assign_image_names, get_stored_pose, write_images
from limbwise.data.writers.deeplabcut_table import LABEL_AXES, RESULT_AXES, write_table
from limbwise.runtime.storage import write_file
from limbwise.structures.sample import Sample
from limbwise.structures.skeleton import Skeleton

_SCORER = "limbwise"
_MODEL_LABEL_STEM = "machinelabels-iter0"  # DeepLabCut's refinement step opens this name.


def write_deeplabcut(labels: LabelSet, directory: Path) -> None:
    has_identities = all(_has_identities(samples) for samples in labels.splits.values())
    labels.note_unstored(identities=has_identities)
    for split, samples in labels.splits.items():
        root = directory / split if len(labels.splits) > 1 else directory
        _write_project(labels, samples, root, has_identities)


def _write_project(
    labels: LabelSet, samples: Sequence[Sample], root: Path, has_identities: bool
) -> None:
    skeleton = labels.skeleton
    # DeepLabCut lists only PNG files, and ignores the EXIF orientation.
    names = assign_image_names(samples, as_png=True)
    write_images(samples, names, root / LABEL_DIRECTORY)
    count = max(len(sample.people) for sample in samples) or 1
    individuals = [f"individual{number + 1}" for number in range(count)] if count > 1 else None
    if has_identities:
        individuals = list(dict.fromkeys(str(p.track_id) for s in samples for p in s.people))
    axes = RESULT_AXES if labels.is_model_labelled else LABEL_AXES

    rows_by_directory = defaultdict(list)
    for sample in samples:
        values = np.full((len(individuals or [None]), len(skeleton.keypoints), len(axes)), np.nan)
        for rank, person in enumerate(sample.people):
            slot = (
                individuals.index(str(person.track_id)) if has_identities and individuals else rank
            )
            values[slot, :, :2] = get_stored_pose(person, skeleton)
            values[slot, :, 2:] = (
                np.nan if person.confidence is None else person.confidence[:, None]
            )
        if np.isnan(values).all() and not labels.is_model_labelled:
            labels.notes["images without keypoints, which the format takes as unlabelled"].append(
                sample.path.name
            )
        name = names[sample.source]
        rows_by_directory[name.parent.name].append(((LABEL_DIRECTORY, *name.parts), values))
    stem = _MODEL_LABEL_STEM if labels.is_model_labelled else f"CollectedData_{_SCORER}"
    for clip, rows in rows_by_directory.items():
        path = root / LABEL_DIRECTORY / clip / f"{stem}.csv"
        write_table(
            path, path.with_suffix(".h5"), _SCORER, individuals, skeleton.keypoints, axes, [rows]
        )
    if not labels.is_model_labelled:
        sizes = {names[s.source].parent.name: s.read_size() for s in samples}
        config = _create_config(skeleton, individuals, sizes)
        write_file(
            root / CONFIG_FILE, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()
        )


def _has_identities(samples: Sequence[Sample]) -> bool:
    """Whether every instance has an identity that differs from the others in its image."""
    return any(sample.people for sample in samples) and all(
        len({str(p.track_id) for p in sample.people if p.track_id is not None})
        == len(sample.people)
        for sample in samples
    )


def _create_config(
    skeleton: Skeleton, individuals: list[str] | None, sizes: dict[str, tuple[int, int]]
) -> dict[str, Any]:
    """DeepLabCut finds a directory of labels by the name of a video, which need not exist."""
    parts: dict[str, Any] = {"bodyparts": list(skeleton.keypoints)}
    if individuals:
        parts = {
            "individuals": individuals,
            "uniquebodyparts": [],
            "multianimalbodyparts": list(skeleton.keypoints),
            "bodyparts": "MULTI!",
        }
    return {
        "Task": "pose",
        "scorer": _SCORER,
        "date": "",
        "multianimalproject": bool(individuals),
        "identity": False,
        "project_path": ".",
        "engine": "pytorch",
        "video_sets": {
            f"videos/{name}.mp4": {"crop": f"0, {width}, 0, {height}"}
            for name, (width, height) in sizes.items()
        },
        **parts,
        "skeleton": [list(link) for link in skeleton.drawn_links],
        "skeleton_color": "black",
        "pcutoff": 0.6,
        "dotsize": 8,
        "alphavalue": 0.7,
        "colormap": "rainbow",
        "TrainingFraction": [0.95],
        "iteration": 0,
        "default_net_type": "resnet_50",
        "snapshotindex": -1,
        "batch_size": 8,
        "cropping": False,
    }
