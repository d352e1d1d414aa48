"""Running the crop network on detections."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from limbwise.config import Config
from limbwise.media.warping import warp_image
from limbwise.models.rcnn.config import PoseTree
from limbwise.models.rcnn.second_stage.network import CropNetwork, CropNetworkConfig, CropOutputs
from limbwise.models.rcnn.second_stage.rescoring import Calibration
from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.pose_decoder import PoseDecoder
from limbwise.models.tree.search import PoseSearch
from limbwise.runtime.device import Precision, autocast, select_device
from limbwise.runtime.graphs import GraphedFunction
from limbwise.runtime.image_batches import copy_to_device
from limbwise.structures.person import Person
from limbwise.structures.skeleton import Skeleton
from limbwise.structures.transforms import (
    create_similarity,
    get_image_centre,
    invert_transform,
    transform_points,
)

_BATCH_CROPS = {"cpu": 4, "cuda": 32}


class SecondStageDescription(Config):
    network: CropNetworkConfig
    flip: bool
    """Whether the outputs are averaged with those of the mirrored crop."""
    tree: PoseTree | None = None
    """The parts and types of its IDPR head."""
    tree_weights: tuple[float, ...] = ()
    calibration: Calibration = Calibration()


class PoseRefiner:
    def __init__(
        self,
        description: SecondStageDescription,
        skeleton: Skeleton,
        state: dict[str, Tensor],
        precision: Precision,
    ) -> None:
        self._config = description.network
        self._precision = precision
        self._device = select_device()
        self._keypoint_count = len(skeleton.keypoints)
        self.mirror = (
            torch.tensor(skeleton.mirror, device=self._device) if description.flip else None
        )
        tree = description.tree
        self._skeleton = skeleton
        self._pose_tree = tree
        self._tree = TreeModel(tree.relations, np.array(description.tree_weights)) if tree else None
        self.network = CropNetwork(self._config, self._keypoint_count, tree, pretrained=False)
        self.network.load_state_dict(state)
        self.network.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._measure_batch = GraphedFunction(self._measure_crops, is_recordable=tree is None)

    @torch.inference_mode()
    def measure_keypoints(
        self, images: Sequence[np.ndarray], people_by_image: Sequence[Sequence[Person]]
    ) -> list[np.ndarray]:
        """Per image, `CropNetwork.measure_keypoints` of its people, in the image's pixels."""
        crops = [
            (image, self._create_transform(person.box, image))
            for image, people in zip(images, people_by_image, strict=True)
            for person in people
        ]
        outputs = [torch.empty(0, self._keypoint_count, 4, device=self._device)]
        outputs += map(self._measure_batch, self._warp_crops(crops))
        measurements = torch.cat(outputs).cpu().numpy().astype(float)
        for rows, (_, matrix) in zip(measurements, crops, strict=True):
            rows[:, :2] = transform_points(invert_transform(matrix), rows[:, :2])
        return np.split(measurements, np.cumsum(list(map(len, people_by_image))))[:-1]

    @torch.inference_mode()
    def search(self, image: np.ndarray, people: Sequence[Person]) -> PoseSearch:
        """The IDPR head's queries, with one level for the crop of each of `people`."""
        assert self._tree and self._pose_tree and self.network.tree_head
        matrices = [self._create_transform(person.box, image) for person in people]
        score_maps = [
            maps
            for outputs in map(self._run_network, self._warp_crops([(image, m) for m in matrices]))
            for maps in self.network.tree_head.compute_score_maps(outputs.hidden, outputs.heatmaps)
        ]
        keypoint_parts = PartTree(self._pose_tree.skeleton).keypoint_parts
        decoder = PoseDecoder(
            self._skeleton, keypoint_parts, False, self.network.grid.window_radius
        )
        levels = map(Level, score_maps, map(invert_transform, matrices))
        return PoseSearch(decoder, self._tree, image, levels)

    def _warp_crops(self, crops: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[Tensor]:
        """Each crop is an image and a transform. Yields batches on the device, in order."""
        side = self._config.crop_pixels
        for batch in batched(crops, _BATCH_CROPS[self._device.type]):
            pixels = np.stack([warp_image(image, matrix, side, side) for image, matrix in batch])
            yield copy_to_device(pixels, self._device)

    def _run_network(self, crops: Tensor) -> CropOutputs:
        with autocast(self._device, self._precision):
            return self.network.average_views(crops, self.mirror)

    def _measure_crops(self, crops: Tensor) -> Tensor:
        return self.network.measure_keypoints(self._run_network(crops), self._tree)

    def _create_transform(self, box: np.ndarray, image: np.ndarray) -> np.ndarray:
        centre, scale = self._config.locate_crop(box, np.array([0, 0, *image.shape[1::-1]]))
        side = self._config.crop_pixels
        return create_similarity(centre, get_image_centre(side, side), float(scale))
