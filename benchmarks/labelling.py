"""Whether suggested frames improve a model more than random ones."""

import tempfile
from pathlib import Path

import numpy as np
import sleap_io

import limbwise
from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.run import MemoryLog, Run

_FRAME_COUNT = 20
_POOL_FRAMES = 1500


def run(root: Path, seed: int, overrides: list[str]) -> dict[str, object]:
    """From 20 random frames of the flies' `clip`, add 20 more. The error is on `two_flies`."""
    flies = root.absolute() / "animals/flies"
    labels = sleap_io.load_slp(flies / "clip.slp", open_videos=False)
    labels.videos[0].replace_filename(str(flies / "clip.mp4"), open=False)
    order = np.random.default_rng(seed).permutation(_POOL_FRAMES).tolist()
    initial, random = order[:_FRAME_COUNT], order[_FRAME_COUNT : 2 * _FRAME_COUNT]
    scores = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)

        def train_model(name: str, indices: list[int]) -> Path:
            frames = [frame for frame in labels if frame.frame_idx in indices]
            sleap_io.save_slp(sleap_io.Labels(frames), path := directory / f"{name}.slp")
            factory = PipelineFactory(directory)
            run = Run(LocalExecutor(), StageCache(directory), MemoryLog(), directory / name)
            recipe = factory.resolve("rcnn", [f"data.path={path}", f"seed={seed}", *overrides])
            factory.build(recipe).run(run)
            result = limbwise.evaluate(flies / "two_flies.slp", model=run.model_directory)
            scores[name] = {key: result[key] for key in ("pixel_error", "pixel_error_median")}
            return run.model_directory

        suggestions = limbwise.suggest(
            train_model("initial", initial),
            flies / "clip.mp4",
            directory / "suggestions",
            count=_FRAME_COUNT,
            labels=directory / "initial.slp",
        )
        train_model("random", initial + random)
        train_model("suggested", initial + [frame.frame for frame in suggestions.frames])
    return dict(scores)
