"""Frames per second and keypoint error against sleap-nn, after equal training time."""

import json
import subprocess
import time
from pathlib import Path

import limbwise
from benchmarks.timing import time_command
from limbwise.experiments.store import TrackingStore

_PEER_SCRIPT = Path(__file__).with_name("sleap_peer.py")
_FLY_COUNT = 2
_SCORES = ("pixel_error", "pixel_error_median", "instance_recall", "pck", "idf1", "id_switches")


def run(root: Path, peer_python: Path, directory: Path) -> dict[str, object]:
    """Both train on `clip` and predict `two_flies`. Trained models are kept in `directory`.

    Training time is that of each side's two networks, without decoding and scoring.
    A prediction's time covers loading the model, decoding, predicting and writing a .slp file,
    but not the imports. Only ours also tracks.
    """
    flies = root.absolute() / "animals/flies"
    directory = directory.absolute()
    record_path = directory / "training.json"
    if not record_path.exists():
        options = f"data.path={flies / 'clip.slp'}", "--home", directory
        seconds, result = time_command("train", "rcnn", *options)
        record_path.write_text(json.dumps(result | {"seconds": seconds}))
    record = json.loads(record_path.read_text())
    with TrackingStore(directory).open_client() as client:
        metrics = client.get_run(record["run_id"]).data.metrics
    training_seconds = metrics["seconds/network"] + metrics["seconds/second_stage"]
    peer_directory = directory / "sleap-nn"
    if not peer_directory.exists():
        _run_peer(peer_python, "train", flies / "clip.slp", training_seconds, peer_directory)

    video = flies / "two_flies.mp4"
    _run_peer(peer_python, "predict", video, _FLY_COUNT, peer_directory)
    peer_seconds = json.loads((peer_directory / "seconds.json").read_text())
    predict = limbwise.predict  # The import is not timed.
    start = time.perf_counter()
    result = predict(
        record["model_folder"], video, directory / "ours", format="coco,slp", overlays=False
    )
    seconds = time.perf_counter() - start

    def summarise(predictions: Path, seconds: float) -> dict[str, float | None]:
        scores = limbwise.evaluate(flies / "two_flies.slp", predictions=predictions)
        rate = round(result.images / seconds, 1)
        return {"frames_per_second": rate} | {name: scores.get(name) for name in _SCORES}

    return {
        "ratio": round(peer_seconds / seconds, 2),
        "training_seconds": round(training_seconds),
        "our_whole_command_seconds": round(record["seconds"]),
        "ours": summarise(result.predictions, seconds),
        "sleap_nn": summarise(peer_directory / "predictions.json", peer_seconds),
    }


def _run_peer(python: Path, *arguments: object) -> None:
    # -P keeps this directory's modules from hiding sleap-nn's dependencies.
    command = [python, "-P", _PEER_SCRIPT, *arguments]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
