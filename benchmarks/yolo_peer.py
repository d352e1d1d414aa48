"""Times Ultralytics' YOLO26s-pose. `benchmarks.yolo` runs this file in Ultralytics' environment.

Arguments: WEIGHTS IMAGES PIXELS BATCH_SIZE. It prints the seconds of each of two passes.
"""

import json
import sys
import time

from ultralytics import YOLO


def time_prediction(weights: str, images: str, pixels: int, batch_size: int) -> float:
    """From building the model to keypoints in host memory. No file is written."""
    start = time.perf_counter()
    options = {"imgsz": pixels, "batch": batch_size, "quantize": 16 if batch_size > 1 else 32}
    for result in YOLO(weights).predict(images, stream=True, verbose=False, **options):
        result.boxes.data.cpu()
        result.keypoints.data.cpu()
    return time.perf_counter() - start


if __name__ == "__main__":
    weights, images, pixels, batch_size = sys.argv[1:]
    seconds = [time_prediction(weights, images, int(pixels), int(batch_size)) for _ in range(2)]
    print(json.dumps(seconds))
