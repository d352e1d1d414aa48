"""What each method exports: a module from a batch of images to named tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from limbwise.errors import LimbwiseError
from limbwise.export.resampling import warp_images
from limbwise.models.idpr.dense_network import DenseNetwork
from limbwise.models.idpr.model import IdprModel
from limbwise.models.rcnn.batching import compute_input_size
from limbwise.models.rcnn.model import MIN_REFINED_SCORE, RcnnModel
from limbwise.models.rcnn.padding import gather_slots
from limbwise.models.rcnn.scoring import Detections
from limbwise.models.rcnn.second_stage.rescoring import rescore_measurements, suppress_duplicates
from limbwise.models.tree.grid import STRIDE

_DEFAULT_MAX_INSTANCES = 10


class ExportGraph(nn.Module, ABC):
    """`forward` takes (batch, height, width, 3) RGB of uint8, and runs on the CPU in float32."""

    output_names: Sequence[str]
    size: tuple[int, int]
    metadata: dict[str, Any]
    has_dynamic_batch = True
    notes: Sequence[str] = ()
    tolerance: ClassVar[float]
    """The limit on most of the errors that `measure_errors` returns."""

    @abstractmethod
    def measure_errors(
        self, images: Sequence[np.ndarray], outputs: dict[str, np.ndarray]
    ) -> np.ndarray:
        """The differences between `outputs` and what the model itself gives for `images`."""


class RcnnGraph(ExportGraph):
    """Both stages, from pixels to keypoints."""

    output_names = Detections._fields
    tolerance = 0.1  # In pixels.

    def __init__(self, model: RcnnModel, size: tuple[int, int], max_instances: int | None) -> None:
        super().__init__()
        architecture = model.description.architecture
        if architecture.proposals.source != "learned" or architecture.tree:
            raise LimbwiseError(
                "ONNX has no selective search and no tree solver. Export an R-CNN with "
                "proposals.source: learned, and network.keypoint_head: heatmap or regression."
            )
        inference = model.description.inference.model_copy(update={"precision": "fp32"})
        stored = model.description.model_copy(update={"inference": inference}).model_dump()
        self._model = model = RcnnModel.from_stored(stored, model.get_tensors())
        self.detector = deepcopy(model.detector).cpu()
        self.crop_network = deepcopy(model.refiner.network).cpu() if model.refiner else None
        self._slot_count = max_instances or model.description.max_people or _DEFAULT_MAX_INSTANCES
        self.size = size
        self.metadata = {"threshold": model.description.threshold, "actions": list(model.actions)}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        extractor = self.detector.extractor
        scale, input_size = compute_input_size(self.size, extractor)
        ones = torch.ones(images.shape[0], 1)
        resized = warp_images(
            images,
            ones.double() * torch.tensor(scale, dtype=torch.float64),
            torch.zeros(images.shape[0], 1, 2),
            *input_size,
        )
        detections = self.detector(resized, ones * torch.tensor(self.size))
        if self.crop_network:
            # One more candidate, since rescoring may change the order or drop a duplicate.
            candidates = Detections._make(field[:, : self._slot_count + 1] for field in detections)
            detections = self._refine_detections(images, candidates)
        valid, scores, *others = (field[:, : self._slot_count] for field in detections)
        return valid & (scores >= self._model.description.threshold), scores, *others

    def measure_errors(
        self, images: Sequence[np.ndarray], outputs: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Of the keypoints and box corners of each image's best instance, whatever it scores."""
        results = self._model.predict_batch(images, 1, -np.inf)
        expected = [np.vstack([p.keypoints, p.box.reshape(2, 2)]) for (p,) in results]
        corners = outputs["boxes"][:, 0].reshape(-1, 2, 2)
        actual = np.concatenate([outputs["keypoints"][:, 0], corners], axis=1)
        return np.linalg.norm(actual - expected, axis=-1)

    def _refine_detections(self, images: Tensor, detections: Detections) -> Detections:
        stage, refiner, network = (
            self._model.description.second_stage,
            self._model.refiner,
            self.crop_network,
        )
        assert stage and refiner and network
        valid, scores, boxes, _, _, action_scores = detections
        side = stage.network.crop_pixels
        centres, scales = stage.network.locate_crop(boxes, torch.tensor([0, 0, *self.size]))
        shifts = (side - 1) / 2 - scales[..., None] * centres
        mirror = None if refiner.mirror is None else refiner.mirror.cpu()
        outputs = network.average_views(warp_images(images, scales, shifts, side, side), mirror)
        measurements = network.measure_keypoints(outputs, None).unflatten(0, (-1, scores.shape[1]))
        keypoints = (measurements[..., :2] - shifts[:, :, None]) / scales[..., None, None]

        valid = valid & ((scores >= MIN_REFINED_SCORE) | (torch.arange(scores.shape[1]) == 0))
        _, factors, confidences = rescore_measurements(scores, measurements, stage.calibration)
        indices, valid = suppress_duplicates(factors * scores, boxes, keypoints, valid)
        fields = (
            factors * scores,
            boxes,
            keypoints,
            confidences,
            factors[..., None] * action_scores,
        )
        return Detections(valid, *(gather_slots(field, indices) for field in fields))


class IdprGraph(ExportGraph):
    """The network alone. Its input's sides are rounded up to what the network accepts."""

    output_names = ("part_maps", "type_maps")
    tolerance = 0.01  # In log-probability.
    notes = (
        "This is IDPR's network only: it gives score maps, without the image pyramid or the tree "
        "that turns them into poses.",
    )

    def __init__(self, model: IdprModel, size: tuple[int, int], max_instances: int | None) -> None:
        super().__init__()
        if max_instances:
            raise LimbwiseError(
                "--max-instances is for the R-CNN: IDPR's export finds no instances."
            )
        self.network = deepcopy(model.extractor.network).cpu()
        multiple = self.network.size_multiple
        self.size = size[0] + -size[0] % multiple, size[1] + -size[1] % multiple
        self.has_dynamic_batch = isinstance(self.network, DenseNetwork)
        self.metadata = {
            "parts": model.parts.names,
            "stride": STRIDE,
            "instance_pixels": model.description.person_pixels,
        }

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if not isinstance(self.network, DenseNetwork):
            return tuple(maps[None] for maps in self.network.compute_score_maps(images[0].float()))
        features = self.network.encode(images.float())
        part_maps = self.network.part_head(features).permute(0, 3, 1, 2)
        return part_maps, self.network.type_head.compute_maps(features)

    def measure_errors(
        self, images: Sequence[np.ndarray], outputs: dict[str, np.ndarray]
    ) -> np.ndarray:
        errors = []
        for index, features in enumerate(self.network.encode(torch.from_numpy(np.stack(images)))):
            for name, maps in zip(
                self.output_names, self.network.compute_score_maps(features), strict=True
            ):
                is_used = maps.isfinite().numpy()  # An edge's unused types may be -inf.
                errors.append(np.abs(outputs[name][index][is_used] - maps.numpy()[is_used]))
        return np.concatenate(errors)


GRAPHS: dict[str, Any] = {"rcnn": RcnnGraph, "idpr": IdprGraph}
"""By method."""
