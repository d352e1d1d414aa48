"""Our R-CNN against torchvision's KeypointRCNN: same backbone, images, regions and precision."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from benchmarks.peer import build_peer, convert_batch
from benchmarks.timing import measure_best_seconds
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.model import RcnnDescription, RcnnModel
from limbwise.models.rcnn.network import Rcnn
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.device import autocast, select_device
from limbwise.runtime.executor import Replica
from limbwise.trainers.network.training_module import wrap_training_module
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import load_rcnn_data
from limbwise.trainers.rcnn.examples import RcnnExamples

_BATCH_SIZES = {"cpu": 2, "cuda": 8}
type TasksByName = dict[str, Callable[[], object]]


def run(backbone: str) -> dict[str, object]:
    """Weights are random and no layer is frozen, on either side."""
    overrides = ["data.scenes=16", f"network.backbone={backbone}", "network.pretrained=false"]
    recipe = load_recipe("rcnn-joint", [*overrides, "network.keypoint_head=heatmap"])
    batch_size = _BATCH_SIZES[select_device().type]
    with TemporaryDirectory() as directory:
        mixture = load_rcnn_data(recipe.data, StageCache(Path(directory)))
        examples = RcnnExamples(recipe, mixture, None)
        batch = default_collate([examples[index] for index in range(batch_size)])
    batch = {name: value.to(select_device()) for name, value in batch.items()}
    architecture = Architecture(
        network=recipe.network,
        proposals=recipe.proposals,
        loss_weights=recipe.loss_weights,
        vocabulary=mixture.vocabulary,
    )
    implementations = (
        _create_our_tasks(recipe, architecture, batch),
        _create_baseline_tasks(recipe, batch, slim=False),
        _create_baseline_tasks(recipe, batch, slim=True),
    )

    results = {}
    for task in ("training", "inference"):
        calls = [_add_synchronisation(tasks[task]) for tasks in implementations]
        measure_best_seconds(*calls, rounds=2)
        seconds, stock_seconds, slim_seconds = measure_best_seconds(*calls)
        results[task] = {
            "ratio": round(stock_seconds / seconds, 2),
            "baseline_seconds": round(stock_seconds, 4),
            "seconds": round(seconds, 4),
            "ratio_with_heads_as_narrow_as_ours": round(slim_seconds / seconds, 2),
        }
    worst = min(results.values(), key=lambda result: result["ratio"])
    sizes = {
        "images": batch_size,
        "pixels": recipe.crop_pixels,
        "regions": recipe.regions_per_image,
    }
    return {**worst, **results, "backbone": backbone, **sizes}


def _create_our_tasks(
    recipe: RcnnConfig, architecture: Architecture, batch: dict[str, Tensor]
) -> TasksByName:
    inference = recipe.inference.model_copy(update={"image_pixels": recipe.crop_pixels})
    network = Rcnn(architecture, pretrained=False, regions_per_image=recipe.regions_per_image)
    network.to(select_device(), memory_format=torch.channels_last)
    description = RcnnDescription(
        architecture=architecture, inference=inference, action_renames={}, recipe={}
    )
    model = RcnnModel(description, network.state_dict(), {})
    images = list(batch["images"].cpu().numpy())
    passes = wrap_training_module(
        network, batch, recipe.training, Replica(0, 1, select_device(), print)
    )
    return {
        "training": _create_training_step(network, lambda: passes(*batch.values())),
        "inference": lambda: model.predict_batch(images, min_score=0),
    }


def _create_baseline_tasks(recipe: RcnnConfig, batch: dict[str, Tensor], slim: bool) -> TasksByName:
    network = build_peer(recipe, batch["keypoints"].shape[2], slim)
    images, targets = convert_batch(batch)

    def compute_losses() -> dict[str, Tensor]:
        with autocast(select_device(), "auto"):
            return network.train()(images, targets)

    def run_inference() -> object:
        with torch.inference_mode(), autocast(select_device(), "auto"):
            return network.eval()(images)

    return {"training": _create_training_step(network, compute_losses), "inference": run_inference}


def _create_training_step(
    network: nn.Module, compute_losses: Callable[[], dict[str, Tensor]]
) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-6, fused=True)

    def run_step() -> None:
        optimizer.zero_grad()
        sum(compute_losses().values()).backward()
        optimizer.step()

    return run_step


def _add_synchronisation(call: Callable[[], object]) -> Callable[[], None]:
    def run_and_synchronise() -> None:
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return run_and_synchronise
