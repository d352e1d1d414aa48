"""The network's part of inference: from a batch of images to the outputs for each region."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from limbwise.models.rcnn.config import RcnnInferenceConfig
from limbwise.models.rcnn.coordinates import clip_boxes
from limbwise.models.rcnn.network import Rcnn
from limbwise.models.rcnn.nms import apply_nms
from limbwise.models.rcnn.padding import PaddedBoxes, gather_slots
from limbwise.models.rcnn.region_features import ImageFeatures
from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.runtime.device import autocast

KeypointDecoding = Literal["heatmap", "idpr"]
_REGION_NMS_IOU = 0.6


class Regions(NamedTuple):
    """Each tensor is (images, slots, ...), in pixels of the original image.

    The output of an absent head has a dimension of size 0.
    """

    valid: Tensor
    boxes: Tensor
    scores: Tensor
    """The network's score per category; the first is the person score."""
    pooled: Tensor
    fc6: Tensor
    fc7: Tensor
    softmax: Tensor
    """The action head's probabilities."""
    regressed_keypoints: Tensor
    keypoints: Tensor
    """From the heatmap head if it ran, and otherwise `regressed_keypoints`."""
    peaks: Tensor
    """The heatmap head's confidence per keypoint, or 1."""
    tree_keypoints: Tensor
    """From the IDPR head if it ran, and otherwise `keypoints`."""
    tree_peaks: Tensor

    def get_keypoints(self, decoding: KeypointDecoding) -> tuple[Tensor, Tensor]:
        """The positions and confidences from that head."""
        if decoding == "idpr":
            return self.tree_keypoints, self.tree_peaks
        return self.keypoints, self.peaks

    def map_fields(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(*map(function, self))


class EncodedImages(NamedTuple):
    features: ImageFeatures
    sizes: Tensor
    """(images, 2): the original width and height."""
    scales: Tensor
    """(images, 1, 1): network pixels per original pixel."""


class RegionExtractor(nn.Module):
    """Runs `network` on padded batches. Boxes in and out are in pixels of the original image."""

    def __init__(
        self,
        network: Rcnn,
        config: RcnnInferenceConfig,
        tree: TreeModel | None = None,
        boxes_are_edges: bool = True,
        pads_images: bool = False,
    ) -> None:
        """With `pads_images`, images of different shapes share a batch."""
        super().__init__()
        self.pads_images = pads_images
        self.network = network
        self.config = config
        self._tree = tree
        self._box_origin = 0.5 * boxes_are_edges  # Images are scaled about their first pixel.

    @property
    def device(self) -> torch.device:
        return self.network.fc6.weight.device

    @property
    def is_recordable(self) -> bool:
        """The tree solver synchronises with the host, and warped regions take gigabytes."""
        return self._tree is None and self.network.architecture.network.regions == "shared"

    def encode_images(
        self, images: Tensor, sizes: Tensor, extents: Tensor | None = None
    ) -> EncodedImages:
        """`images` (images, height, width, 3) were resized from `sizes`, and padded."""
        scales = self.config.image_pixels / sizes.amax(dim=1, keepdim=True)
        with autocast(self.device, self.config.precision):
            frames = F.pad(sizes * scales, (2, 0))
            features = self.network.features.encode_images(images, frames, extents)
        return EncodedImages(features, sizes, scales[..., None])

    def detect_regions(
        self,
        encoded: EncodedImages,
        proposals: PaddedBoxes | None,
        decoding: KeypointDecoding | None,
    ) -> tuple[PaddedBoxes, Regions]:
        """Return the proposals and the best regions among them.

        `proposals` is required exactly if the network has no proposal head. With `decoding` None,
        the heatmap and IDPR heads do not run.
        """
        with autocast(self.device, self.config.precision):
            if self.network.proposal_head:
                outputs = self.network.proposal_head(
                    encoded.features.levels, encoded.features.masks
                )
                count = self.network.architecture.proposals.limit
                candidates, priors = outputs.select_proposals(encoded.features.frames, count)
            else:
                assert proposals is not None
                candidates, priors = self._convert_to_network(proposals, encoded), None
            regions = candidates
            if self.network.box_head or priors is not None:
                regions, priors = self._refine_regions(encoded.features, candidates, priors)
            return (
                candidates._replace(boxes=self._convert_to_image(candidates.boxes, encoded)),
                self._run_heads(encoded, regions, priors, decoding),
            )

    def describe_boxes(
        self, encoded: EncodedImages, boxes: PaddedBoxes, decoding: KeypointDecoding | None
    ) -> Regions:
        """Run the heads on exactly these `boxes`."""
        with autocast(self.device, self.config.precision):
            regions = self._convert_to_network(boxes, encoded)
            return self._run_heads(encoded, regions, None, decoding)

    def compute_tree_maps(self, encoded: EncodedImages, boxes: PaddedBoxes) -> list[ScoreMaps]:
        """The IDPR head's score maps for `boxes`, which must have no padding."""
        heatmap_head, tree_head = self.network.heatmap_head, self.network.tree_head
        assert heatmap_head and tree_head
        with autocast(self.device, self.config.precision):
            outputs = heatmap_head(encoded.features.fine, self._convert_to_network(boxes, encoded))
            return tree_head.compute_score_maps(outputs.hidden, outputs.heatmaps)

    def _refine_regions(
        self, image_features: ImageFeatures, candidates: PaddedBoxes, priors: Tensor | None
    ) -> tuple[PaddedBoxes, Tensor | None]:
        """Regress the boxes and apply NMS, so that the expensive heads run on few regions."""
        features = self.network.compute_region_features(image_features, candidates)
        outputs = self.network.run_linear_heads(features)
        boxes = candidates.boxes
        if "boxes" in outputs:
            boxes = clip_boxes(outputs["boxes"], image_features.frames)
        scores, categories = self._combine_scores(outputs, priors, boxes).max(dim=-1)
        indices, valid = apply_nms(
            boxes, scores, candidates.valid, _REGION_NMS_IOU, self.config.regions, categories
        )
        regions = PaddedBoxes(gather_slots(boxes, indices), valid)
        return regions, None if priors is None else gather_slots(priors, indices)

    def _run_heads(
        self,
        encoded: EncodedImages,
        regions: PaddedBoxes,
        priors: Tensor | None,
        decoding: KeypointDecoding | None,
    ) -> Regions:
        network = self.network
        features = network.compute_region_features(encoded.features, regions)
        outputs = network.run_linear_heads(features)
        scores = self._combine_scores(outputs, priors, regions.boxes)
        slot_shape = regions.valid.shape
        regressed = outputs.get("keypoints", scores.new_empty(*slot_shape, 0, 2))
        tree_keypoints = keypoints = regressed
        tree_peaks = peaks = torch.ones_like(regressed[..., 0])
        if decoding and network.heatmap_head:
            heatmap_outputs = network.heatmap_head(encoded.features.fine, regions)
            tree_keypoints = keypoints = heatmap_outputs.keypoints
            tree_peaks = peaks = heatmap_outputs.peaks
            if decoding == "idpr" and network.tree_head and self._tree:
                tree_keypoints, tree_peaks = network.tree_head.decode_poses(
                    self._tree, heatmap_outputs, regions, scores[..., 0], self.config.regions
                )
        scales = encoded.scales[..., None]
        return Regions(
            valid=regions.valid,
            boxes=self._convert_to_image(regions.boxes, encoded),
            scores=scores,
            pooled=features.pooled,
            fc6=features.fc6,
            fc7=features.fc7,
            softmax=outputs.get("action_probabilities", scores.new_empty(*slot_shape, 0)),
            regressed_keypoints=regressed / scales,
            keypoints=keypoints / scales,
            peaks=peaks,
            tree_keypoints=tree_keypoints / scales,
            tree_peaks=tree_peaks,
        )

    def _combine_scores(
        self, outputs: dict[str, Tensor], priors: Tensor | None, boxes: Tensor
    ) -> Tensor:
        """The geometric mean of the classification head's scores and the proposal head's `priors`.

        A box that the proposal head did not predict has a prior of 1.
        """
        if priors is None:
            category_count = len(self.network.architecture.vocabulary.categories)
            priors = boxes.new_ones(*boxes.shape[:2], category_count)
        if "category_probabilities" not in outputs:
            return priors
        product = outputs["category_probabilities"] * priors
        return product.sqrt() if self.network.proposal_head else product

    def _convert_to_network(self, regions: PaddedBoxes, encoded: EncodedImages) -> PaddedBoxes:
        boxes = (regions.boxes - self._box_origin) * encoded.scales + self._box_origin
        return PaddedBoxes(boxes, regions.valid)

    def _convert_to_image(self, boxes: Tensor, encoded: EncodedImages) -> Tensor:
        boxes = (boxes - self._box_origin) / encoded.scales + self._box_origin
        return clip_boxes(boxes, F.pad(encoded.sizes, (2, 0)))
