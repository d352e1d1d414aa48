"""An example format: one archive per split, with the images inside it."""

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.media.sources import ImageArray
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.sample import Instance, Sample, Split
from limbwise.structures.skeleton import PERSON, create_skeleton


def list_splits(path):
    return sorted(file.stem for file in path.glob("*.npz"))


def read_split(path, split, context):
    archive = np.load(path / f"{split}.npz")
    samples = [
        Sample(
            index,
            ImageArray(image),
            (Instance(compute_bounding_box(pose), keypoints=pose),),
            exhaustive_categories=frozenset({PERSON}),
            has_keypoint_labels=True,
        )
        for index, (image, pose) in enumerate(zip(archive["images"], archive["poses"], strict=True))
    ]
    return Split(samples, create_skeleton(archive["names"].tolist(), [], subject="fish"))


FORMAT = Format("npz", "SPLIT.npz (NumPy)", list_splits, read_split)
