"""A data set of something other than people, exported as annotation tools do it."""

import json

import cv2
import numpy as np

from limbwise.media.images import write_image
from limbwise.structures.boxes import compute_bounding_box, convert_box_to_xywh, enlarge_boxes
from limbwise.structures.transforms import create_similarity, transform_points

NAMES = ["snout", "Fin_L", "Fin_R", "back", "tail"]
SHAPE = np.array([[0, -0.5], [-0.3, -0.1], [0.3, -0.1], [0, 0.1], [0, 0.5]])
WIDTH = 128
HEIGHT = 96
SMALL_NETWORK = [
    "network.backbone=test_convnext",
    "network.pretrained=false",
    "network.channels=24",
    "training.backbone_lr=0.003",
]


def draw_fish(rng, zoom=1):
    """An RGB image of one fish, and its (5, 2) keypoints."""
    matrix = create_similarity(
        np.zeros(2), rng.uniform((40, 40), (88, 56)), rng.uniform(52, 66), rng.normal(0, 15)
    )
    pose = transform_points(matrix, SHAPE + rng.normal(0, 0.025, SHAPE.shape)).round()
    image = rng.normal((40, 90, 140), 12, (HEIGHT, WIDTH, 3)).clip(0, 255).astype(np.uint8)
    points = pose.astype(int).tolist()
    for start, end in ((0, 3), (3, 4), (0, 1), (0, 2)):
        cv2.line(image, points[start], points[end], (200, 200, 200), 4)
    for point, colour in zip(
        points, ((255, 0, 0), (0, 255, 0), (0, 255, 0), (0, 0, 0), (255, 255, 0)), strict=True
    ):
        cv2.circle(image, point, 4, colour, -1)
    return cv2.resize(image, None, fx=zoom, fy=zoom), (pose + 0.5) * zoom - 0.5


def write_coco(directory, count=30, zoom=1, names=NAMES, links=((1, 2), (1, 3), (2, 3), (1, 4))):
    """As CVAT: one file and no splits. The links make a cycle, and leave the tail unlinked."""
    rng = np.random.default_rng(0)
    images = []
    annotations = []
    for index in range(count):
        image, pose = draw_fish(rng, zoom)
        write_image(directory / f"images/default/poisson é {index}.JPG", image)
        size = {"width": image.shape[1], "height": image.shape[0]}
        images.append({"id": f"id-{index}", "file_name": f"poisson é {index}.JPG", **size})
        triples = np.insert(np.resize(pose, (len(names), 2)), 2, 2, axis=1)
        if index % 4 == 1 and len(names) > 1:
            triples[index % len(names)] = 0
        box = convert_box_to_xywh(enlarge_boxes(compute_bounding_box(pose), 1.1))
        annotations.append(
            {
                "image_id": f"id-{index}",
                "category_id": 7,
                "bbox": box,
                "keypoints": triples.ravel().tolist(),
            }
        )
    categories = [
        {"id": 0, "name": "animals", "keypoints": None},
        {"id": 7, "name": "Fish", "keypoints": names, "skeleton": links},
    ]
    (directory / "annotations").mkdir()
    content = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "annotations/person_keypoints_default.json").write_text(json.dumps(content))
    return directory


def write_yolo(directory, counts=(("train", 26), ("valid", 6)), values=3):
    """As Roboflow, whose paths start one directory too high."""
    rng = np.random.default_rng(1)
    for split, count in counts:
        (directory / split / "labels").mkdir(parents=True)
        for index in range(count):
            image, pose = draw_fish(rng)
            write_image(directory / split / f"images/{split}{index}.png", image)
            low, high = enlarge_boxes(compute_bounding_box(pose), 1.1).reshape(2, 2) / (
                WIDTH,
                HEIGHT,
            )
            points = np.insert(pose / (WIDTH, HEIGHT), 2, 2, axis=1)[:, :values]
            row = [0, *(low + high) / 2, *high - low, *points.ravel()]
            (directory / split / f"labels/{split}{index}.txt").write_text(
                " ".join(f"{n:g}" for n in row)
            )
    (directory / "data.yaml").write_text(
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        f"kpt_shape: [5, {values}]\nflip_idx: [0, 2, 1, 3, 4]\nnames: [fish]\n"
    )
    return directory
