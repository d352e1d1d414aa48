"""The default keypoint head: one heatmap per keypoint, over a region and a margin around it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.layers.heatmaps import create_gaussian_targets
from limbwise.models.rcnn.coordinates import denormalise_points, normalise_points
from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig
from limbwise.models.rcnn.padding import PaddedBoxes, RowSelection, gather_slots
from limbwise.models.rcnn.pooling import roi_align
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture

_TRAINING_REGIONS = 8  # Per image, because this head is expensive.
_LOSS_WEIGHT = 0.5
_MIN_LOG_PROBABILITY = -50  # So that no window's probabilities sum to 0.


class HeatmapGrid(Config):
    """The geometry of a region's heatmaps. Cell coordinates are 0 at the first cell's centre."""

    bins: int = Field(14, ge=1)
    """The side of the pooled feature map."""
    cells_per_bin: int = Field(2, ge=1)
    span: float = Field(1.2, gt=0)
    """The size of a heatmap relative to its region's box."""
    window_radius: int = Field(2, ge=0)
    """A keypoint is the mean position within this many cells of the peak."""

    @property
    def cells(self) -> int:
        """The side of a heatmap."""
        return self.bins * self.cells_per_bin

    def convert_to_cells(self, points: Tensor, boxes: Tensor) -> Tensor:
        return (normalise_points(points, boxes) / self.span + 0.5) * self.cells - 0.5

    def convert_to_pixels(self, cells: Tensor, boxes: Tensor) -> Tensor:
        return denormalise_points(((cells + 0.5) / self.cells - 0.5) * self.span, boxes)

    def compute_cell_centres(self, boxes: Tensor) -> Tensor:
        """(..., cells, 2): the x of each column and the y of each row, in pixels."""
        return self.convert_to_pixels(torch.arange(self.cells, device=boxes.device)[:, None], boxes)

    def contains_cells(self, cells: Tensor) -> Tensor:
        return ((cells >= -0.5) & (cells <= self.cells - 0.5)).all(dim=-1)

    def compute_loss(
        self, heatmaps: Tensor, boxes: Tensor, keypoints: Tensor, labelled: Tensor
    ) -> Tensor:
        """The mean cross-entropy (rows,). Unlabelled keypoints and those outside count as 0."""
        cells = self.convert_to_cells(keypoints, boxes)
        along_x, along_y = (create_gaussian_targets(c, self.cells).mT for c in cells.unbind(-1))
        log_likelihoods = ((heatmaps * along_x[:, :, None]).sum(dim=-1) * along_y).sum(dim=-1)
        return -((labelled & self.contains_cells(cells)) * log_likelihoods).mean(dim=1)

    def decode_heatmaps(
        self, heatmaps: Tensor, boxes: Tensor, cells: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The mean position (rows, keypoints, 2) and total probability in a window of each map.

        The window is centred on `cells` (rows, keypoints, 2), by default on the maximum.
        """
        if cells is None:
            maxima = heatmaps.flatten(2).argmax(dim=2)
            cells = torch.stack([maxima % self.cells, maxima // self.cells], dim=-1)
        steps = torch.arange(self.cells, device=heatmaps.device)
        near_x, near_y = ((steps - cells[..., None]).abs() <= self.window_radius).unbind(dim=2)
        probabilities = heatmaps.clamp(min=_MIN_LOG_PROBABILITY).exp()
        window = probabilities * near_x[:, :, None] * near_y[..., None]
        mass = window.sum(dim=(2, 3))
        means = [(window.sum(dim=axis) * steps).sum(dim=-1) / mass for axis in (2, 3)]
        return self.convert_to_pixels(torch.stack(means, dim=-1), boxes), mass


class HeatmapLayer(nn.Conv2d):
    """Maps (rows, channels, bins, bins) to log-probabilities (rows, points, cells, cells)."""

    def __init__(self, channels: int, point_count: int, grid: HeatmapGrid) -> None:
        super().__init__(channels, point_count * grid.cells_per_bin**2, 1)
        self._grid = grid

    def forward(self, input: Tensor) -> Tensor:
        # A pixel shuffle, written out because torch's has no gradient for an empty batch.
        factor = self._grid.cells_per_bin
        blocks = super().forward(input).unflatten(1, (-1, factor, factor))
        logits = blocks.permute(0, 1, 4, 2, 5, 3).flatten(2).float()
        return logits.log_softmax(dim=2).unflatten(2, (self._grid.cells, self._grid.cells))


class HeatmapOutputs(NamedTuple):
    keypoints: Tensor
    """(images, slots, keypoints, 2)."""
    peaks: Tensor
    """(images, slots, keypoints): the probability in each keypoint's window."""
    hidden: Tensor
    """(rows, channels, bins, bins)."""
    heatmaps: Tensor
    """(rows, keypoints, cells, cells)."""
    rows: Tensor
    """(images, slots): each valid slot's index in `hidden` and `heatmaps`."""


@runtime_checkable
class KeypointHead(Protocol):
    """A head on the hidden features of `HeatmapHead`."""

    def compute_region_losses(
        self, hidden: Tensor, boxes: Tensor, keypoints: Tensor, labelled: Tensor
    ) -> dict[str, Tensor]:
        """The named losses, each (rows,)."""


class HeatmapHead(nn.Module):
    def __init__(
        self,
        config: "HeatmapHeadConfig",
        channels: int,
        keypoint_count: int,
        stride: int,
        loss_weight: float,
    ) -> None:
        super().__init__()
        self._grid = config.grid
        self._stride = stride
        self._loss_weight = loss_weight
        self.position = nn.Parameter(torch.zeros(config.grid.bins, config.grid.bins, channels))
        self.layers = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
            for dilation in config.dilations
        )
        self.output = HeatmapLayer(channels, keypoint_count, config.grid)

    def forward(self, feature_map: Tensor, regions: PaddedBoxes) -> HeatmapOutputs:
        """`feature_map` is (images, rows, columns, channels)."""
        selection = RowSelection(regions.valid)
        hidden = self._compute_hidden(feature_map, regions.boxes, selection)
        heatmaps = self.output(hidden)
        keypoints, peaks = self._grid.decode_heatmaps(heatmaps, selection.gather(regions.boxes))
        rows = selection.scatter(torch.arange(hidden.shape[0], device=hidden.device))
        return HeatmapOutputs(
            selection.scatter(keypoints), selection.scatter(peaks), hidden, heatmaps, rows
        )

    def compute_losses(
        self,
        feature_map: Tensor,
        boxes: Tensor,
        assignment: Assignment,
        targets: Targets,
        heads: Iterable[KeypointHead],
    ) -> dict[str, Tensor]:
        """The weighted losses (images,) of `heads`, on the first regions that have a pose."""
        slots = (~assignment.has_pose).long().argsort(dim=1, stable=True)[:, :_TRAINING_REGIONS]
        boxes = gather_slots(boxes, slots)
        has_pose = gather_slots(assignment.has_pose, slots)
        instances = gather_slots(assignment.instance, slots)
        keypoints = gather_slots(targets.keypoints, instances)
        labelled = gather_slots(targets.labelled, instances) & has_pose[..., None]

        selection = RowSelection(has_pose)
        hidden = self._compute_hidden(feature_map, boxes, selection)
        labels = [selection.gather(values) for values in (boxes, keypoints, labelled)]
        weight = self._loss_weight * _LOSS_WEIGHT / _TRAINING_REGIONS
        return {
            name: weight * selection.scatter(losses).sum(dim=1)
            for head in heads
            for name, losses in head.compute_region_losses(hidden, *labels).items()
        }

    def compute_region_losses(
        self, hidden: Tensor, boxes: Tensor, keypoints: Tensor, labelled: Tensor
    ) -> dict[str, Tensor]:
        return {"heatmap": self._grid.compute_loss(self.output(hidden), boxes, keypoints, labelled)}

    def _compute_hidden(
        self, feature_map: Tensor, boxes: Tensor, selection: RowSelection
    ) -> Tensor:
        margin = (self._grid.span - 1) / 2 * (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        enlarged = boxes + torch.cat([-margin, margin], dim=-1)
        pooled = selection.gather(roi_align(feature_map, enlarged, self._stride, self._grid.bins))
        hidden = (pooled + self.position.to(pooled.dtype)).permute(0, 3, 1, 2)
        for layer in self.layers:
            hidden = hidden + F.relu(layer(hidden))
        return hidden


class HeatmapHeadConfig(HeadConfig):
    grid: HeatmapGrid = HeatmapGrid()
    dilations: tuple[PositiveInt, ...] = (1, 2, 4, 1)
    """One residual 3x3 convolution each."""

    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> HeatmapHead | None:
        if architecture.skeleton is None or architecture.network.keypoint_head == "regression":
            return None
        return HeatmapHead(
            self,
            architecture.network.channels,
            len(architecture.skeleton.keypoints),
            shapes.strides[0],
            architecture.loss_weights.pose,
        )
