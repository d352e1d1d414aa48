"""Images per second from JPEG files to results, against Ultralytics' YOLO26s-pose."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import limbwise

_PEER_SCRIPT = Path(__file__).with_name("yolo_peer.py")


def run(
    model: Path, images: Path, peer_python: Path, weights: str, batch_sizes: Sequence[int]
) -> dict[str, object]:
    """Each side makes two passes in one process, and each pass loads its model.

    A batch size of 1 is Ultralytics' default. Larger ones also use half precision.
    """
    predict = limbwise.predict  # The import is not timed.
    with tempfile.TemporaryDirectory() as directory:
        ours = []
        for _ in range(2):
            start = time.perf_counter()
            result = predict(model, images, directory, overlays=False)
            ours.append(time.perf_counter() - start)
        pixels = limbwise.load(model).description.inference.image_pixels
        environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": directory}
        peers = {}
        for batch_size in batch_sizes:
            # -P keeps this directory's modules from hiding Ultralytics' dependencies.
            command = [peer_python, "-P", _PEER_SCRIPT, weights, images, pixels, batch_size]
            output = subprocess.check_output(list(map(str, command)), env=environment)
            peers[f"yolo_batch_{batch_size}"] = json.loads(output.splitlines()[-1])
    rates = {
        name: [round(result.images / each, 1) for each in seconds]
        for name, seconds in ({"ours": ours} | peers).items()
    }
    return {
        "ratio": round(min(map(min, peers.values())) / min(ours), 2),
        "images": result.images,
        "input_pixels": pixels,
        "our_instances": result.people,
        "images_per_second": rates,
    }
