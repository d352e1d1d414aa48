"""Whether time grows in proportion to the input, and prediction's memory not at all."""

import json
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import limbwise
from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.media.images import encode_image

_CHECK_IMAGE_COUNT = 100_000
_PREDICT_IMAGE_COUNT = 10_000
_MODEL = Path(__file__).parents[1] / "tests/stored/rcnn-v1"


def run() -> dict[str, object]:
    """The images and the model are tiny, so that per-image overhead dominates."""
    results: dict[str, Any] = {}
    for name, count in (
        ("check_coco", _CHECK_IMAGE_COUNT),
        ("check_yolo", _CHECK_IMAGE_COUNT),
        ("predict", _PREDICT_IMAGE_COUNT),
    ):
        small_seconds, small_peak = _measure_in_subprocess(name, count // 10)
        large_seconds, large_peak = _measure_in_subprocess(name, count)
        results[name] = {
            "ratio": round(10 * small_seconds / large_seconds, 2),
            "baseline_seconds": round(10 * small_seconds, 1),
            "seconds": round(large_seconds, 1),
            "images": count,
            "peak_megabytes": [small_peak, large_peak],
        }
    return {**min(results.values(), key=lambda result: result["ratio"]), **results}


def _measure_in_subprocess(name: str, count: int) -> tuple[float, int]:
    with TemporaryDirectory() as directory:
        _write_dataset(Path(directory), count, yolo=name == "check_yolo")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            return executor.submit(_time_command, name, Path(directory), count).result()


def _time_command(name: str, directory: Path, count: int) -> tuple[float, int]:
    # The first access imports the API, which is not timed.
    call: Any = limbwise.predict if name == "predict" else limbwise.check_data
    start = time.perf_counter()
    if name == "predict":
        result = call(_MODEL, directory / "images", directory / "out", max_people=3, min_score=0)
    else:
        result = call(directory, home=directory)
    if result.problems or result.images != count:
        raise AssertionError(f"{name} processed {result.images} images, and {result.problems[:3]}")
    # getrusage would report the parent's peak, which a new process inherits.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.perf_counter() - start, int(kilobytes) // 1024


def _write_dataset(directory: Path, count: int, yolo: bool) -> None:
    """Two people with COCO's keypoints on each image."""
    rng = np.random.default_rng(0)
    image_bytes = encode_image(rng.integers(256, size=(48, 64, 3), dtype=np.uint8), ".jpg")
    triples = np.insert(rng.uniform(0.1, 0.7, (17, 2)), 2, 2, axis=1)
    row = " ".join(f"{value:g}" for value in (0, 0.5, 0.5, 0.8, 0.8, *triples.ravel()))
    for name in ("images", *["labels"] * yolo):
        (directory / name).mkdir()
    for index in range(count):
        (directory / f"images/{index}.jpg").write_bytes(image_bytes + str(index).encode())
        if yolo:
            (directory / f"labels/{index}.txt").write_text(f"{row}\n{row}\n")
    if not yolo:
        keypoints = (triples * (64, 48, 1)).round(1).ravel().tolist()
        person = {"category_id": 1, "bbox": [5, 5, 50, 40], "keypoints": keypoints}
        content = {
            "images": [
                {"id": index, "file_name": f"{index}.jpg", "width": 64, "height": 48}
                for index in range(count)
            ],
            "annotations": [{"image_id": index // 2, **person} for index in range(2 * count)],
            "categories": [{"id": 1, "name": "person", "keypoints": COCO_SKELETON.keypoints}],
        }
        (directory / "train.json").write_text(json.dumps(content))
