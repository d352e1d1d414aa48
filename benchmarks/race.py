"""Our R-CNN's accuracy against KeypointRCNN's, after the same wall-clock time on the same crops."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.peer import build_peer, convert_batch
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.media.images import read_image
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.device import autocast, select_device
from limbwise.runtime.executor import LocalExecutor, Replica
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample
from limbwise.trainers.network.data_loading import iterate_training_batches
from limbwise.trainers.network.schedule import build_optimizer, set_learning_rate
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import DatasetMixture, load_rcnn_data
from limbwise.trainers.rcnn.examples import RcnnExamples
from limbwise.trainers.rcnn.pipeline import RcnnPipeline
from limbwise.trainers.run import MemoryLog, Run

_SCORES = ("person_ap", "oks_ap")
_MIN_SCORE = 0.05  # torchvision's default, and the second stage's.
_UNLIMITED_STEPS = range(10**9)


def run(root: Path, fraction: float) -> dict[str, object]:
    """Ours trains for `fraction` of `rcnn-coco`, and each baseline for the same time.

    The baselines have the backbone, crops and optimiser of our detector. No model has SVMs.
    """
    full = load_recipe("rcnn-coco")
    steps = [round(fraction * c.steps) for c in (full.training, full.second_stage.training)]
    overrides = [f"training.steps={steps[0]}", f"second_stage.training.steps={steps[1]}"]
    recipe = load_recipe("rcnn-coco", [f"data.root={root}", *overrides])
    with tempfile.TemporaryDirectory() as directory:
        cache = StageCache(Path(directory))
        log = MemoryLog()
        mixture = load_rcnn_data(recipe.data, cache)
        mixture.validation = mixture.test  # A preview scores that split, and chooses nothing.
        scores = RcnnPipeline(recipe, mixture).preview(
            Run(LocalExecutor(), cache, log, Path(directory))
        )
    seconds = log.history["seconds/network"][0] + log.history["seconds/second_stage"][0]
    return {
        "seconds": round(seconds, 1),
        "ours": {"steps": steps} | {name: scores[name] for name in _SCORES},
        "keypoint_rcnn": _train_baseline(recipe, mixture, seconds, slim=False),
        "with_heads_as_narrow_as_ours": _train_baseline(recipe, mixture, seconds, slim=True),
    }


def _train_baseline(
    recipe: RcnnConfig, mixture: DatasetMixture, seconds: float, slim: bool
) -> dict[str, object]:
    """The learning rate schedule follows the time that has elapsed since the first step."""
    config = recipe.training
    device = select_device()
    skeleton = mixture.vocabulary.skeleton
    torch.manual_seed(recipe.seed)
    network = build_peer(recipe, len(skeleton.keypoints), slim).train()
    # With these names, `backbone_lr` applies only to the pretrained trunk, as in our network.
    modules = {"trunk": network.backbone, "proposals": network.rpn, "heads": network.roi_heads}
    optimizer = build_optimizer(torch.nn.ModuleDict(modules), config)
    examples = RcnnExamples(recipe, mixture, None)
    start = None
    batches = iterate_training_batches(
        examples, config.batch_size, _UNLIMITED_STEPS, Replica(0, 1, device, print)
    )
    for step, batch in enumerate(batches):  # noqa: B007
        progress = (time.monotonic() - start) / seconds if start else 0
        if progress >= 1:
            break
        set_learning_rate(optimizer, config, int(progress * config.steps))
        with autocast(device, config.precision):
            loss = sum(network(*convert_batch(batch)).values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), config.max_gradient_norm)
        optimizer.step()
        start = start or time.monotonic()
    batches.close()

    pixels = recipe.inference.image_pixels
    network.transform.min_size = (pixels,)
    network.transform.max_size = pixels
    network.roi_heads.score_thresh = _MIN_SCORE

    def detect_people(sample: Sample) -> list[Person]:
        image = torch.tensor(read_image(sample.path), device=device).permute(2, 0, 1) / 255
        with torch.inference_mode():
            (outputs,) = network.eval()([image])
        columns = (outputs[name].cpu().numpy() for name in ("scores", "boxes", "keypoints"))
        return [
            Person(float(score), box, skeleton, points[:, :2], np.full(len(points), score), {})
            for score, box, points in zip(*columns, strict=True)
        ]

    predictions = Predictions(list(map(detect_people, mixture.test)))
    scores = score_predictions(LabelledSplit("test", mixture.test, skeleton), predictions).totals
    return {"steps": step} | {name: scores[name] for name in _SCORES}
