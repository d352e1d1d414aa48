"""Running the part network over an image pyramid."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from limbwise.config import Config
from limbwise.media.warping import warp_image
from limbwise.models.idpr.dense_network import DenseNetwork
from limbwise.models.idpr.networks import PartNetwork
from limbwise.models.layers.padding_mask import can_mask_padding, mask_padding
from limbwise.models.tree.grid import STRIDE, Level, ScoreMaps, cells_to_pixels, pixels_to_cells
from limbwise.runtime.device import Precision, autocast, select_device
from limbwise.runtime.graphs import GraphedFunction
from limbwise.runtime.image_batches import batch_images
from limbwise.structures.transforms import (
    compose_transforms,
    create_similarity,
    get_image_centre,
    invert_transform,
    transform_points,
)

type Pyramids = tuple[list[int], Iterator[Level]]
"""The number of levels of each image, and all those levels in order."""


class PyramidConfig(Config):
    levels_per_octave: int = Field(3, ge=1, le=32)
    max_zoom: float | None = Field(1.0, gt=0)
    """The first level's scale, where 1 suits instances of the size of the training instances.
    With None, the first level is always `max_pixels` long."""
    max_pixels: int = Field(640, ge=32, le=4096)
    """No level is longer than this on its longer side."""

    def compute_scales(
        self, long_side: int, base_scale: float, person_pixels: float
    ) -> list[float]:
        """Descending, until `long_side` would fall below `person_pixels`. Never empty."""
        first = min(base_scale * (self.max_zoom or math.inf), self.max_pixels / long_side)
        octaves = max(0, math.log2(first * long_side / person_pixels))
        count = 1 + int(octaves * self.levels_per_octave)
        return [first * 2 ** (-level / self.levels_per_octave) for level in range(count)]


class ViewConfig(Config):
    """A test-time augmentation of a pyramid level."""

    zoom: float = Field(1, ge=0.25, le=4)
    degrees: float = 0


class InferenceConfig(Config):
    pyramid: PyramidConfig = PyramidConfig()
    flip: bool = True
    """Average the part maps with those of the mirrored image."""
    views: tuple[ViewConfig, ...] = Field((), max_length=32)
    """Average them with those of these views too."""
    refinement: Literal["parts", "marginals"] = "parts"
    """The maps that give each part its sub-cell position."""
    offset: tuple[float, float] = (0, 0)
    """Added to every x and y, for labels with a systematic offset, which the network cannot learn
    from mirrored training crops."""
    precision: Precision = "auto"


class _Canvas(NamedTuple):
    pixels: np.ndarray
    from_image: np.ndarray


class ScoreMapExtractor:
    def __init__(
        self,
        network: PartNetwork,
        config: InferenceConfig,
        mirror: np.ndarray,
        base_scale: float,
        person_pixels: float,
    ) -> None:
        self.device = select_device()
        self.pads_images = (
            self.device.type == "cuda"
            and isinstance(network, DenseNetwork)
            and can_mask_padding(network.eval().encode, network.size_multiple)
        )
        self.network = network.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._encode = GraphedFunction(
            partial(_encode_batch, self.network, config.precision),
            is_recordable=isinstance(network, DenseNetwork),
        )
        self._config = config
        self._mirror = torch.tensor(mirror, device=self.device)
        self._base_scale = base_scale
        self._person_pixels = person_pixels

    def extract_maps(self, images: Sequence[np.ndarray]) -> Iterator[ScoreMaps]:
        """The maps of images whose sides are multiples of the network's `size_multiple`."""
        for image, encoded in zip(
            images, self._encode_images(images, self._config.flip), strict=True
        ):
            yield self._create_level([_Canvas(image, np.eye(2, 3))], [encoded]).maps

    def extract_features(self, pixels: np.ndarray) -> np.ndarray:
        """The input of a dense network's heads: (rows, columns, channels)."""
        return self._encode_images([pixels], flip=False)[0][0].float().cpu().numpy()

    def extract_pyramids(
        self, images: Sequence[np.ndarray], pyramid: PyramidConfig | None = None
    ) -> Pyramids:
        """Encode all levels in batches. Their maps are far larger, so they are computed lazily.

        `pyramid` replaces the configured one, and disables the configured views.
        """
        views = (ViewConfig(), *(() if pyramid else self._config.views))
        scales = [
            (pyramid or self._config.pyramid).compute_scales(
                max(image.shape[:2]), self._base_scale, self._person_pixels
            )
            for image in images
        ]
        canvases = [
            self._create_canvas(image, scale * view.zoom, view.degrees)
            for image, image_scales in zip(images, scales, strict=True)
            for scale in image_scales
            for view in views
        ]
        encoded = self._encode_images([canvas.pixels for canvas in canvases], self._config.flip)
        levels = map(
            self._create_level, batched(canvases, len(views)), batched(encoded, len(views))
        )
        return list(map(len, scales)), levels

    def _create_canvas(self, image: np.ndarray, scale: float, degrees: float) -> _Canvas:
        multiple = self.network.size_multiple
        height, width = image.shape[:2]
        linear = create_similarity(np.zeros(2), np.zeros(2), scale, degrees)[:, :2]
        extent = abs(linear) @ (width, height)
        # At least a cell of margin, for keypoints on the image border.
        size = [math.ceil((side + 2 * STRIDE) / multiple) * multiple for side in extent]
        matrix = create_similarity(
            get_image_centre(width, height), get_image_centre(*size), scale, degrees
        )
        return _Canvas(warp_image(image, matrix, *size), matrix)

    def _encode_images(self, images: Sequence[np.ndarray], flip: bool) -> list[list[Tensor]]:
        """For each image its features and, with `flip`, its mirror image's."""
        inputs = [*images, *(cv2.flip(image, 1) for image in images if flip)]
        encoded: dict[int, Tensor] = {}
        for indices, pixels, extents in batch_images(inputs, self.device, self.pads_images):
            batch = self._encode(pixels, extents)
            stride = pixels.shape[1] // batch.shape[1]
            for index, features in zip(indices, batch, strict=True):
                height, width, _ = inputs[index].shape
                encoded[index] = features[: height // stride, : width // stride]
        ordered = [encoded[index] for index in range(len(inputs))]
        return [ordered[index :: len(images)] for index in range(len(images))]

    def _create_level(
        self, canvases: Sequence[_Canvas], encoded: Sequence[Sequence[Tensor]]
    ) -> Level:
        """Average the part maps of all canvases on the first, which alone gives the type maps."""
        to_image = invert_transform(canvases[0].from_image)
        with torch.inference_mode(), autocast(self.device, self._config.precision):
            parts, types = self.network.compute_score_maps(encoded[0][0])
            total = self._average_with_mirrored(parts, encoded[0])
            for canvas, features in zip(canvases[1:], encoded[1:], strict=True):
                view_parts = self._average_with_mirrored(
                    self.network.compute_part_maps(features[0]), features
                )
                total = total + _resample_maps(
                    view_parts, compose_transforms(canvas.from_image, to_image), parts.shape
                )
        to_image[:, 2] += self._config.offset
        return Level(ScoreMaps.from_tensors(total / len(canvases), types), to_image)

    def _average_with_mirrored(self, parts: Tensor, features: Sequence[Tensor]) -> Tensor:
        if len(features) == 1:
            return parts
        return (parts + self.network.compute_part_maps(features[1])[self._mirror].flip(2)) / 2


def _encode_batch(
    network: PartNetwork, precision: Precision, images: Tensor, extents: Tensor | None
) -> Tensor:
    with autocast(images.device, precision), mask_padding(images, extents):
        return network.encode(images)


def _resample_maps(maps: Tensor, to_view: np.ndarray, shape: Sequence[int]) -> Tensor:
    """A view's maps at a level's cells. `to_view` takes the level's pixels to the view's."""
    cells = np.stack(np.meshgrid(np.arange(shape[2]), np.arange(shape[1])), axis=-1)
    view_cells = pixels_to_cells(transform_points(to_view, cells_to_pixels(cells)))
    grid = maps.new_tensor((2 * view_cells + 1) / maps.shape[:0:-1] - 1)
    return F.grid_sample(maps[None], grid[None], padding_mode="border", align_corners=False)[0]
