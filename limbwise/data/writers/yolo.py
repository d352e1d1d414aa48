"""Writing YOLO-pose: `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`."""

from pathlib import Path

import numpy as np
import yaml

from limbwise.data.writers.base import LabelSet, assign_image_names, get_flagged_pose, write_images
from limbwise.runtime.storage import write_file
from limbwise.structures.sample import Instance
from limbwise.structures.skeleton import Skeleton


def write_yolo(labels: LabelSet, directory: Path) -> None:
    skeleton = labels.skeleton
    labels.note_unstored(boxes=True, occlusion=True)
    for split, samples in labels.splits.items():
        names = assign_image_names(samples)
        write_images(samples, names, directory / "images" / split)
        labels.notes["frames whose index the format does not hold"] += [
            str(names[sample.source]) for sample in samples if sample.frame_index is not None
        ]
        rows: dict[Path, str] = dict.fromkeys(names.values(), "")
        for sample in samples:
            size = np.array(sample.read_size())
            people = (person for person in sample.people if not person.crowd)
            rows[names[sample.source]] += "".join(_format_row(p, size, skeleton) for p in people)
        for name, text in rows.items():
            write_file(directory / "labels" / split / name.with_suffix(".txt"), text.encode())
    settings = {
        **{split: f"images/{split}" for split in labels.splits},
        "names": {0: skeleton.subject},
        "kpt_shape": [len(skeleton.keypoints), 3],
        "kpt_names": {0: list(skeleton.keypoints)},
        "flip_idx": skeleton.mirror.tolist(),
        "skeleton": [skeleton.get_indices(*link) for link in skeleton.drawn_links],
    }
    header = "# Model-labelled poses\n" * labels.is_model_labelled
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_file(directory / "data.yaml", (header + text).encode())


def _format_row(person: Instance, size: np.ndarray, skeleton: Skeleton) -> str:
    low, high = person.box.reshape(2, 2) / size
    triples = get_flagged_pose(person, skeleton) / (*size, 1)
    values = [0, *(low + high) / 2, *high - low, *triples.ravel()]
    return " ".join(f"{value:.9g}" for value in values) + "\n"
