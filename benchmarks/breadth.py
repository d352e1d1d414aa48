"""Every stage of both pipelines, and every way to predict: small and large, cold and warm."""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.interfaces import INTERFACES, Workload
from benchmarks.memory import measure_call
from benchmarks.timing import time_command
from limbwise.media.images import list_images

_SIZE_FACTORS = {"small": 1, "large": 10}
_IMAGE_COUNTS = {"small": 1, "large": 100}


def run() -> dict[str, object]:
    """The networks have their real sizes, but train briefly from random weights, on scenes."""
    results: dict[str, Any] = {}
    for recipe in ("idpr-lsp", "rcnn-joint"):
        results[recipe] = {}
        for size, factor in _SIZE_FACTORS.items():
            with tempfile.TemporaryDirectory() as temporary_directory:
                home = Path(temporary_directory)
                training, training_result = _measure_training(recipe, factor, home)
                image_paths = list_images(home / "cache")[-_IMAGE_COUNTS[size] :]
                workload = Workload(
                    training_result["model"],
                    Path(training_result["model_folder"]),
                    home,
                    image_paths,
                )
                results[recipe][size] = {
                    "train": training,
                    "predict": _measure_prediction(workload),
                }
    return results


def _measure_training(
    recipe: str, factor: int, home: Path
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Cold is in an empty home. Warm is the same command again, with every stage cached."""
    from limbwise.experiments.store import TrackingStore

    overrides = [f"data.scenes={30 * factor}", f"training.steps={6 * factor}"]
    overrides += ["network.pretrained=false", "svm.max_rounds=3"]
    if recipe == "idpr-lsp":
        overrides += [f"svm.views={10 * factor}", "svm.latent_passes=1"]
    results: dict[str, Any] = {"changes": overrides}
    for phase in ("cold", "warm"):
        results[phase], (_, training_result) = measure_call(
            partial(time_command, "train", recipe, *overrides, "--home", home)
        )
        with TrackingStore(home).open_client() as client:
            metrics = client.get_run(training_result["run_id"]).data.metrics
        results[phase]["stage_seconds"] = {
            name.removeprefix("seconds/"): round(value, 2)
            for name, value in metrics.items()
            if name.startswith("seconds/")
        }
    stage_bytes: Counter[str] = Counter()
    for stage in filter(Path.is_dir, (home / "cache").iterdir()):
        files = filter(Path.is_file, stage.rglob("*"))
        stage_bytes[stage.name.rpartition("-")[0]] += sum(file.stat().st_size for file in files)
    return results | {"stage_bytes": dict(stage_bytes)}, training_result


def _measure_prediction(workload: Workload) -> dict[str, Any]:
    """Cold includes starting the process, server or cluster. Warm is the same call again."""
    results: dict[str, Any] = {"images": len(workload.image_paths)}
    for name, open_interface in INTERFACES.items():
        results[name] = {}
        with open_interface(workload) as predict:
            for phase in ("cold", "warm"):
                results[name][phase], count = measure_call(predict)
                if count != len(workload.image_paths):
                    raise AssertionError(f"{name} returned results for {count} images")
    return results
