"""The linear SVMs on top of the network, and the conversion of regions to scored detections.

The feature functions take any leading dimensions, so training fits the SVMs on their results.
"""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou

from limbwise.config import Config
from limbwise.models.rcnn.config import PERSON_NMS_IOU
from limbwise.models.rcnn.extractor import KeypointDecoding, Regions
from limbwise.models.rcnn.nms import apply_nms
from limbwise.models.rcnn.padding import gather_slots

ActionSource = Literal["network", "svm_fc6", "svm_fc7", "svm_softmax", "svm_pooled"]
PERSON_SVM = "svm_person"
CONTEXT_SVM = "svm_context"
TREE_SVM = "svm_tree"
KEYPOINT_SVMS: dict[KeypointDecoding, str] = {
    "heatmap": "svm_keypoints",
    "idpr": "svm_tree_keypoints",
}
_MAX_DETECTIONS = 300
_OBJECT_IOU = 0.1
_MARGIN_TO_LOGIT = 3.0
_SCORE_FEATURE_SCALE = 4


class ScoringConfig(Config):
    """The source of each task's scores."""

    person: Literal["network", "svm"] = "network"
    keypoint_decoding: KeypointDecoding = "heatmap"
    """Without a heatmap head, `heatmap` means the regression head."""
    keypoints: Literal["network", "svm"] = "network"
    action: ActionSource = "network"
    context: bool = False
    action_detection: ActionSource = "network"


class Detections(NamedTuple):
    """Each tensor is (images, slots, ...), in pixels of the original image. Scores are 0 to 1."""

    valid: Tensor
    scores: Tensor
    boxes: Tensor
    keypoints: Tensor
    keypoint_scores: Tensor
    action_scores: Tensor


class LinearSvm(nn.Linear):
    def __init__(self, weights: np.ndarray) -> None:
        """The last column of `weights` (classes, features + 1) is the bias."""
        super().__init__(weights.shape[1] - 1, len(weights))
        self.requires_grad_(False)
        self.weight.copy_(torch.tensor(weights[:, :-1]))
        self.bias.copy_(torch.tensor(weights[:, -1]))

    def reset_parameters(self) -> None:
        """The weights are given, so the random number generator is not used."""

    def compute_class_margins(self, specific: Tensor, common: Tensor | None = None) -> Tensor:
        """Score class c on `common` (..., n) concatenated with `specific[..., c, :]`."""
        common_size = self.in_features - specific.shape[-1]
        margins = (specific * self.weight[:, common_size:]).sum(dim=-1) + self.bias
        if common is None:
            return margins
        return margins + F.linear(common, self.weight[:, :common_size])


class RegionScorer(nn.Module):
    """`svms` holds the weights by their saved names, and `choices` selects among them."""

    def __init__(self, svms: Mapping[str, np.ndarray], choices: ScoringConfig) -> None:
        super().__init__()
        self.svms = svms
        self.choices = choices
        self._layers = {name: LinearSvm(svms[name]) for name in svms if name != TREE_SVM}
        self.layers = nn.ModuleDict(self._layers)

    def forward(self, regions: Regions) -> Detections:
        """The people among `regions` after NMS, by descending score."""
        regions, scores = suppress_regions(regions, self._score_people(regions))
        actions = scores[..., None] * self._score_actions(regions, self.choices.action_detection)
        return self._create_detections(regions, scores, actions)

    def describe_regions(self, regions: Regions, object_scores: Tensor | None) -> Detections:
        """One detection per region, in order, with the action scores of `classify_actions`."""
        actions = self.classify_actions(regions, object_scores)
        return self._create_detections(regions, self._score_people(regions), actions)

    def classify_actions(self, people: Regions, object_scores: Tensor | None) -> Tensor:
        """(..., people, actions), given that each region is a person.

        Context rescoring needs `object_scores` from `score_nearby_objects`.
        """
        scores = self._score_actions(people, self.choices.action)
        if not self.choices.context or object_scores is None:
            return scores
        features = compute_context_features(scores * people.valid[..., None], object_scores)
        return _convert_margins(self._layers[CONTEXT_SVM].compute_class_margins(features))

    def _create_detections(self, regions: Regions, scores: Tensor, actions: Tensor) -> Detections:
        decoding = self.choices.keypoint_decoding
        keypoints, peaks = regions.get_keypoints(decoding)
        keypoint_scores = scores[..., None] * peaks
        if self.choices.keypoints == "svm":
            svm = self._layers[KEYPOINT_SVMS[decoding]]
            common, specific = compute_keypoint_features(regions, decoding)
            svm_scores = _convert_margins(svm.compute_class_margins(specific, common))
            # An SVM that was fitted on one class has zero weights, and so a constant score.
            keypoint_scores = torch.where((svm.weight != 0).any(dim=1), svm_scores, keypoint_scores)
        return Detections(regions.valid, scores, regions.boxes, keypoints, keypoint_scores, actions)

    def _score_people(self, regions: Regions) -> Tensor:
        if self.choices.person == "network":
            return regions.scores[..., 0]
        return _convert_margins(self._layers[PERSON_SVM](compute_person_features(regions))[..., 0])

    def _score_actions(self, regions: Regions, source: str) -> Tensor:
        if source == "network":
            return regions.softmax
        margins = self._layers[source](compute_action_features(regions, source))
        return (_MARGIN_TO_LOGIT * margins).softmax(dim=-1)


def suppress_regions(regions: Regions, scores: Tensor) -> tuple[Regions, Tensor]:
    """Apply NMS by the person `scores` (images, slots), and return the kept ones too."""
    indices, valid = apply_nms(
        regions.boxes, scores, regions.valid, PERSON_NMS_IOU, _MAX_DETECTIONS
    )
    gather = partial(gather_slots, indices=indices)
    return regions.map_fields(gather)._replace(valid=valid), gather(scores)


def compute_person_features(regions: Regions) -> Tensor:
    return torch.cat([_normalise_features(regions.fc7), regions.scores[..., :1]], dim=-1)


def compute_keypoint_features(
    regions: Regions, decoding: KeypointDecoding
) -> tuple[Tensor, Tensor]:
    """fc7 (..., hidden), and the network's confidences (..., keypoints, 3), which fc7 lacks."""
    _, peaks = regions.get_keypoints(decoding)
    scores = regions.scores[..., :1].expand_as(peaks)
    confidences = torch.stack([scores, peaks, scores * peaks], dim=-1)
    return _normalise_features(regions.fc7), _SCORE_FEATURE_SCALE * confidences


def compute_action_features(regions: Regions, source: str) -> Tensor:
    return _normalise_features(getattr(regions, source.removeprefix("svm_")))


def compute_context_features(scores: Tensor, object_scores: Tensor) -> Tensor:
    """Map the action `scores` (..., people, actions) to (..., people, actions, features).

    The features are that score, each action's maximum over the other people, and `object_scores`.
    """
    is_other = ~torch.eye(scores.shape[-2], dtype=torch.bool, device=scores.device)
    context = torch.cat([_compute_masked_maximum(scores, is_other), object_scores], dim=-1)
    context = context[..., None, :].expand(*scores.shape, -1)
    return torch.cat([_SCORE_FEATURE_SCALE * scores[..., None], context], dim=-1)


def score_nearby_objects(person_boxes: Tensor, object_boxes: Tensor, scores: Tensor) -> Tensor:
    """(..., people, categories): the maximum of `scores` over the boxes that overlap a person."""
    return _compute_masked_maximum(scores, box_iou(person_boxes, object_boxes) > _OBJECT_IOU)


def score_detected_objects(people: Regions, detected: Regions) -> Tensor:
    """`score_nearby_objects` for the objects that the network detected."""
    scores = detected.scores[..., 1:] * detected.valid[..., None]
    return score_nearby_objects(people.boxes, detected.boxes, scores)


def _compute_masked_maximum(scores: Tensor, mask: Tensor) -> Tensor:
    """Map `scores` (..., m, k) and `mask` (..., n, m) to (..., n, k); 0 for an empty mask."""
    return F.pad(mask[..., None] * scores[..., None, :, :], (0, 0, 0, 1)).amax(dim=-2)


def _normalise_features(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1, eps=1e-6)


def _convert_margins(margins: Tensor) -> Tensor:
    return (_MARGIN_TO_LOGIT * margins).sigmoid()
