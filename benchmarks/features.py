"""Region features from one shared map, against the paper's warping of every region."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.timing import measure_best_seconds
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.batching import copy_to_host, iterate_input_batches
from limbwise.models.rcnn.config import (
    LossWeights,
    ProposalConfig,
    RcnnInferenceConfig,
    RcnnNetworkConfig,
    Vocabulary,
)
from limbwise.models.rcnn.extractor import RegionExtractor
from limbwise.models.rcnn.network import Rcnn
from limbwise.runtime.device import select_device

_WIDTH, _HEIGHT = 448, 336


def run(backbone: str, count: int) -> dict[str, object]:
    """Both go from an image and its proposals to fc6, fc7 and every linear head."""
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(_HEIGHT, _WIDTH, 3), dtype=np.uint8)
    proposals = np.sort(rng.uniform(0, (_WIDTH, _HEIGHT), (count, 2, 2)), axis=1).reshape(-1, 4)

    def create_task(regions: str) -> Callable[[], object]:
        network = {"backbone": backbone, "regions": regions, "keypoint_head": "regression"}
        architecture = Architecture(
            network=RcnnNetworkConfig(**network, box_regression=False),
            proposals=ProposalConfig(source="files", count=count),
            loss_weights=LossWeights(),
            vocabulary=Vocabulary(),
        )
        extractor = RegionExtractor(Rcnn(architecture, pretrained=False), RcnnInferenceConfig())
        extractor.eval().to(select_device(), memory_format=torch.channels_last)

        @torch.inference_mode()
        def extract_features(boxes: np.ndarray = proposals) -> object:
            ((_, batch),) = iterate_input_batches(extractor, [image], proposals=[boxes])
            encoded = extractor.encode_images(batch.images, batch.sizes)
            _, outputs = extractor.detect_regions(encoded, batch.proposals, decoding=None)
            return copy_to_host(outputs)

        extract_features(proposals[:64])  # Warm-up.
        return extract_features

    baseline_seconds, seconds = measure_best_seconds(
        create_task("warp"), create_task("shared"), rounds=2
    )
    return {
        "ratio": round(baseline_seconds / seconds, 2),
        "baseline_seconds": round(baseline_seconds, 4),
        "seconds": round(seconds, 4),
        "backbone": backbone,
        "proposals": count,
    }
