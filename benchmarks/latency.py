"""What an R-CNN with a second stage costs per image and per instance."""

from functools import partial

import numpy as np

from benchmarks.timing import measure_best_seconds
from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.config import Vocabulary
from limbwise.models.rcnn.model import RcnnDescription, RcnnModel
from limbwise.models.rcnn.network import Rcnn
from limbwise.models.rcnn.second_stage.network import CropNetwork
from limbwise.models.rcnn.second_stage.refiner import PoseRefiner, SecondStageDescription
from limbwise.recipes.loading import load_recipe

_INSTANCE_COUNT = 4


def run(source: str, overrides: list[str]) -> dict[str, object]:
    """The weights are random, and the image has 448 x 336 pixels."""
    recipe = load_recipe(source, overrides)
    architecture = Architecture(
        network=recipe.network,
        proposals=recipe.proposals,
        loss_weights=recipe.loss_weights,
        vocabulary=Vocabulary(skeleton=COCO_SKELETON),
    )
    description = RcnnDescription(
        architecture=architecture, inference=recipe.inference, action_renames={}, recipe={}
    )
    detector = RcnnModel(description, Rcnn(architecture, pretrained=False).state_dict(), {})
    config = recipe.second_stage
    network = CropNetwork(config.network, len(COCO_SKELETON.keypoints), None, pretrained=False)
    refiner = PoseRefiner(
        SecondStageDescription(network=config.network, flip=config.flip_test),
        COCO_SKELETON,
        network.state_dict(),
        recipe.inference.precision,
    )
    image = np.random.default_rng(0).integers(256, size=(336, 448, 3), dtype=np.uint8)
    detect = partial(detector.predict, image, 1, -np.inf)
    refine = partial(refiner.measure_keypoints, [image], [list(detect()) * _INSTANCE_COUNT])
    detector_seconds, refiner_seconds = measure_best_seconds(detect, refine)
    return {
        "ms_per_image": round(1000 * detector_seconds),
        "ms_per_instance": round(1000 * refiner_seconds / _INSTANCE_COUNT),
    }
