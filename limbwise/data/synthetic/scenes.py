"""Generated data sets, written in the same formats as real ones."""

from pathlib import Path

import numpy as np

from limbwise.data.formats.coco.layout import get_annotation_path
from limbwise.data.formats.lsp import SKELETON, get_image_path
from limbwise.data.parsing.matlab import write_keypoints
from limbwise.data.synthetic.figures import ACTIONS, Canvas, Stance, sample_pose
from limbwise.media.images import write_image
from limbwise.runtime.files import write_json
from limbwise.structures.boxes import compute_bounding_box, convert_box_to_xywh
from limbwise.structures.transforms import get_image_centre

_PORTRAIT_SIDE = 88
_GROUP_SIZE = (184, 120)
_X_POSITIONS = (34, 92, 150)


def write_scenes(people: Path, negatives: Path, count: int, seed: int) -> None:
    """As LSP: `count` images with one figure each, and a quarter as many with none."""
    rng = np.random.default_rng(seed)
    side = _PORTRAIT_SIDE
    poses = []
    for image_id in range(1, count + 1):
        canvas = Canvas(rng, side, side)
        pixels = rng.uniform(56, 73)
        poses.append(
            sample_pose(rng, Stance(), get_image_centre(side, side) + rng.uniform(-4, 4, 2), pixels)
        )
        canvas.draw_figure(poses[-1], pixels)
        write_image(get_image_path(people, image_id), canvas.render_image())
    write_keypoints(people / "joints.mat", np.stack(poses))
    for index in range(max(2, count // 4)):
        write_image(negatives / f"{index:05d}.jpg", Canvas(rng, side, side).render_image())


def write_group_scenes(directory: Path, count: int, seed: int) -> None:
    """As COCO: `count` images of one to three figures with actions, a quarter of them in `val`."""
    rng = np.random.default_rng(seed)
    links = [[index + 1 for index in SKELETON.get_indices(*bone[:2])] for bone in SKELETON.bones]
    category = {"id": 1, "name": "person", "keypoints": SKELETON.keypoints, "skeleton": links}
    for split, ids in (("val", range(count // 4)), ("train", range(count // 4, count))):
        images = []
        annotations = []
        for image_id in ids:
            canvas = Canvas(rng, *_GROUP_SIZE)
            for x in rng.permutation(_X_POSITIONS)[: rng.integers(1, len(_X_POSITIONS) + 1)]:
                action = str(rng.choice(list(ACTIONS)))
                pixels = rng.uniform(52, 84)
                centre = np.array([x, _GROUP_SIZE[1] / 2]) + rng.uniform(-1, 1, 2) * (8, 12)
                pose = sample_pose(rng, ACTIONS[action], centre, pixels)
                canvas.draw_figure(pose, pixels)
                box = (compute_bounding_box(pose) + np.array([-3, -3, 3, 3])).clip(
                    0, _GROUP_SIZE * 2
                )
                annotations.append(
                    {
                        "image_id": image_id,
                        "category_id": 1,
                        "bbox": convert_box_to_xywh(box),
                        "keypoints": np.insert(pose, 2, 2, axis=1).ravel().tolist(),
                        "actions": [action],
                    }
                )
            images.append({"id": image_id, "file_name": f"{image_id:06d}.jpg"})
            write_image(directory / split / f"{image_id:06d}.jpg", canvas.render_image())
        content = {"images": images, "categories": [category], "annotations": annotations}
        write_json(get_annotation_path(directory, split), content)
