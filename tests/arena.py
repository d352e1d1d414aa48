"""Generated recordings of fish seen from above, as a lab would label them."""

from pathlib import Path

import cv2
import numpy as np

from limbwise.media.images import write_image
from limbwise.media.video_writing import open_video_writer
from limbwise.structures.transforms import create_similarity, transform_points
from tests.fish import NAMES, SHAPE

MODEL = Path(__file__).parent / "stored/rcnn-arena-v4"
"""`rcnn` with `TRAINING`, on `write_project(directory, 60)`."""
TRAINING = [
    "network={backbone: test_convnext, pretrained: false, channels: 24, hidden: 32}",
    "training={steps: 300, backbone_lr: 0.003}",
    "inference.image_pixels=128",
    "crop_pixels=96",
]
WIDTH = 160
HEIGHT = 128
_COLOURS = ((255, 0, 0), (0, 255, 0), (0, 255, 0), (0, 0, 0), (255, 255, 0))


def create_pose(x, y, degrees):
    return transform_points(create_similarity(np.zeros(2), np.array([x, y]), 36, degrees), SHAPE)


def draw_frame(poses):
    image = np.full((HEIGHT, WIDTH, 3), (40, 90, 140), np.uint8)
    for pose in poses:
        points = np.rint(16 * pose).astype(int).tolist()
        for start, end in ((0, 3), (3, 4), (0, 1), (0, 2)):
            cv2.line(image, points[start], points[end], (200, 200, 200), 3, cv2.LINE_AA, 4)
        for point, colour in zip(points, _COLOURS, strict=True):
            cv2.circle(image, point, 48, colour, -1, cv2.LINE_AA, 4)
    return image


def create_tracks(frame_count):
    """(frames, 2, keypoints, 2): two fish that pass each other in opposite directions."""
    return np.array(
        [
            [create_pose(x, 38, 90), create_pose(WIDTH - x, 90, 3 * x)]
            for x in np.linspace(28, WIDTH - 28, frame_count)
        ]
    )


def write_video(path, poses_by_frame):
    with open_video_writer(path, 20, (HEIGHT, WIDTH)) as write_frame:
        for index, poses in enumerate(poses_by_frame):
            write_frame(draw_frame(poses), index)
    return path


def write_project(directory, count, swapped_rows=()):
    """A DeepLabCut project of every tenth frame, with the first fish's fins swapped in some."""
    rng = np.random.default_rng(0)
    columns = [(fish, name, axis) for fish in "ab" for name in NAMES for axis in "xy"]
    header = zip(("individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True)
    rows = [["scorer", *["lab"] * len(columns)], *([title, *cells] for title, cells in header)]
    while len(rows) < count + 4:
        placements = rng.uniform((22, 22, 0), (WIDTH - 22, HEIGHT - 22, 360), (2, 3))
        if np.linalg.norm(placements[0, :2] - placements[1, :2]) > 40:
            poses = np.array([create_pose(*placement) for placement in placements])
            name = f"labeled-data/tank/img{10 * (len(rows) - 4):04d}.png"
            write_image(directory / name, draw_frame(poses))
            if len(rows) - 4 in swapped_rows:
                poses[0, [1, 2]] = poses[0, [2, 1]]
            rows.append([name, *poses.ravel().round(3)])
    table = "".join(",".join(map(str, row)) + "\n" for row in rows)
    (directory / "labeled-data/tank/CollectedData_lab.csv").write_text(table)
    (directory / "config.yaml").write_text(
        f"scorer: lab\nmultianimalbodyparts: {NAMES}\nskeleton: [[snout, back], [back, tail]]\n"
    )
    return directory
