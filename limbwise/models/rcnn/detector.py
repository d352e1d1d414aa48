"""R-CNN inference as one batched tensor-to-tensor module."""

from torch import Tensor, nn

from limbwise.models.rcnn.extractor import RegionExtractor
from limbwise.models.rcnn.padding import PaddedBoxes
from limbwise.models.rcnn.scoring import Detections, RegionScorer, score_detected_objects


class RcnnDetector(nn.Module):
    """On a GPU no shape depends on the data, and nothing synchronises with the host.

    There are two exceptions. The IDPR head's tree solver returns its poses to the host, and
    selective search runs there before this module.
    """

    def __init__(
        self,
        extractor: RegionExtractor,
        scorer: RegionScorer,
        external_objects: bool = False,
        decodes_keypoints: bool = True,
    ) -> None:
        """With `external_objects`, the context SVM needs another detector, so it is not used.

        Without `decodes_keypoints` the heatmap head does not run, as a second stage replaces it.
        """
        super().__init__()
        self.extractor = extractor
        self.scorer = scorer
        self._decoding = scorer.choices.keypoint_decoding if decodes_keypoints else None
        self.uses_context = scorer.choices.context and not external_objects

    def forward(
        self,
        images: Tensor,
        sizes: Tensor,
        proposals: PaddedBoxes | None = None,
        boxes: PaddedBoxes | None = None,
        extents: Tensor | None = None,
    ) -> Detections:
        """Detect people or, with `boxes`, describe those.

        `images` (images, height, width, 3) are RGB, resized and padded, and `sizes` (images, 2)
        holds their original width and height. A network without a proposal head needs `proposals`,
        unless it describes `boxes` without context. Coordinates are pixels of the original image.
        `extents` are those of `ImageBatch`.
        """
        encoded = self.extractor.encode_images(images, sizes, extents)
        decoding = self._decoding
        if boxes is None:
            _, regions = self.extractor.detect_regions(encoded, proposals, decoding)
            return self.scorer(regions)
        regions = self.extractor.describe_boxes(encoded, boxes, decoding)
        object_scores = None
        if self.uses_context:
            _, detected = self.extractor.detect_regions(encoded, proposals, decoding=None)
            object_scores = score_detected_objects(regions, detected)
        return self.scorer.describe_regions(regions, object_scores)
