"""The implementations of `ImageSource`: image files, video and HDF5 frames, and arrays."""

import base64
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np

from limbwise.errors import LimbwiseError
from limbwise.media.images import (
    MIN_BIT_DEPTH,
    convert_array_to_rgb,
    decode_raw,
    encode_image,
    load_image,
    measure_bit_depth,
    read_image,
    read_image_file,
    read_image_size,
    read_reduced,
)
from limbwise.media.video import read_frame
from limbwise.runtime.files import write_atomically
from limbwise.structures.sample import ImageInfo, ImageSource, compute_content_digest


@dataclass(frozen=True)
class ImageFile:
    path: Path
    frame_index: ClassVar[None] = None

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self, bit_depth: int) -> np.ndarray:
        return read_image(self.path, bit_depth)

    def read_reduced(self, scale: float, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
        return read_reduced(self.path, scale, bit_depth)

    def read_size(self) -> tuple[int, int]:
        return read_image_size(self.path)

    def compute_digest(self) -> str:
        return compute_content_digest(self.path.read_bytes())

    def inspect(self) -> ImageInfo:
        content = read_image_file(self.path)
        image = decode_raw(content, str(self))
        return ImageInfo(
            _get_size(image), compute_content_digest(content), measure_bit_depth(image)
        )

    def to_record(self) -> dict[str, Any]:
        return {"path": str(self.path.absolute())}


@dataclass(frozen=True)
class VideoFrame:
    """A read out of order decodes from a keyframe in MP4 and Matroska, else from frame 0."""

    path: Path
    frame_index: int
    cache_file: Path | None = field(default=None, compare=False)
    """The decoded pixels, from `store_decoded`. If it is unreadable, the video is decoded."""

    def __str__(self) -> str:
        return f"{self.path} (frame {self.frame_index})"

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self, bit_depth: int = MIN_BIT_DEPTH) -> np.ndarray:
        return np.require(self._map_pixels(), requirements=["C", "W"])

    def read_reduced(self, scale: float, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
        return self._map_pixels(), np.eye(2, 3)

    def read_size(self) -> tuple[int, int]:
        return _get_size(self._map_pixels())

    def store_decoded(self, cache_directory: Path) -> Self:
        """The same frame, backed by an uncompressed file, so that a crop reads only its pixels."""
        file = cache_directory / self._compute_clip_id() / f"{self.frame_index}.npy"
        if _map_cache_file(file) is None:
            pixels = read_frame(self.path, self.frame_index)
            red, *others = cv2.split(pixels)
            is_grey = all(np.array_equal(red, channel) for channel in others)
            with write_atomically(file) as temporary_path:
                np.save(temporary_path, red[..., None] if is_grey else pixels)
        return replace(self, cache_file=file)

    def compute_digest(self) -> str:
        """From the file and the index, since decoded pixels vary with the FFmpeg version."""
        return compute_content_digest(f"{self._compute_clip_id()}:{self.frame_index}".encode())

    def inspect(self) -> ImageInfo:
        size = self.read_size()
        return ImageInfo(size, self.compute_digest(), MIN_BIT_DEPTH, self._compute_clip_id())

    def to_record(self) -> dict[str, Any]:
        return {"path": str(self.path.absolute()), "video_frame": self.frame_index}

    def _compute_clip_id(self) -> str:
        return _hash_file_cached(self.path.absolute(), self.path.stat().st_mtime_ns)

    def _map_pixels(self) -> np.ndarray:
        """A read-only view if the frame is cached."""
        pixels = _map_cache_file(self.cache_file) if self.cache_file else None
        return read_frame(self.path, self.frame_index) if pixels is None else pixels


class _InMemorySource(ABC):
    """A source that has no reduced decoding, and is identified by its pixels."""

    def read(self, bit_depth: int) -> np.ndarray:
        return load_image(self._get_pixels(), bit_depth).copy()  # Callers may draw on it.

    def read_reduced(self, scale: float, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
        return self.read(bit_depth), np.eye(2, 3)

    def read_size(self) -> tuple[int, int]:
        return self.inspect().size

    def compute_digest(self) -> str:
        return self.inspect().digest

    def inspect(self) -> ImageInfo:
        image = convert_array_to_rgb(self._get_pixels())
        digest = compute_content_digest(str(image.shape).encode() + image.tobytes())
        return ImageInfo(_get_size(image), digest, measure_bit_depth(image))

    @abstractmethod
    def _get_pixels(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Hdf5Frame(_InMemorySource):
    """A frame that is embedded in SLEAP's `.pkg.slp`, or a frame of an HDF5 video."""

    path: Path
    dataset: str
    frame_index: int
    input_format: str = "channels_last"

    def __str__(self) -> str:
        return f"{self.path} ({self.dataset}, frame {self.frame_index})"

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def to_record(self) -> dict[str, Any]:
        return {
            "path": str(self.path.absolute()),
            "hdf5_frame": [self.dataset, self.frame_index, self.input_format],
        }

    def _get_pixels(self) -> np.ndarray:
        from sleap_io.io.video_reading import HDF5Video

        try:
            video = HDF5Video(
                str(self.path.absolute()),
                grayscale=False,
                keep_open=False,
                dataset=self.dataset,
                input_format=self.input_format,
            )
            return np.asarray(video.get_frame(self.frame_index))
        except Exception as error:  # h5py and the image decoders raise many types.
            raise LimbwiseError(
                f"{self} cannot be read: {error}. Export the labels again, with their frames."
            ) from error


@dataclass(frozen=True, eq=False)
class ImageArray(_InMemorySource):
    pixels: np.ndarray = field(repr=False)
    """(height, width, 3) RGB or (height, width) grey, of uint8 or uint16."""
    path: Path = Path("array")
    """A name for messages and results. No such file needs to exist."""
    frame_index: ClassVar[None] = None
    files: ClassVar[tuple[Path, ...]] = ()

    def __str__(self) -> str:
        return str(self.path)

    def to_record(self) -> dict[str, Any]:
        content = encode_image(convert_array_to_rgb(self.pixels), ".png")
        return {"path": str(self.path), "png": base64.b64encode(content).decode()}

    def _get_pixels(self) -> np.ndarray:
        return self.pixels


def parse_source(record: Mapping[str, Any]) -> ImageSource:
    """The inverse of `ImageSource.to_record`. Other keys in `record` are ignored."""
    path = Path(record["path"])
    if "video_frame" in record:
        return VideoFrame(path, record["video_frame"])
    if "hdf5_frame" in record:
        return Hdf5Frame(path, *record["hdf5_frame"])
    if "png" in record:
        return ImageArray(decode_raw(base64.b64decode(record["png"]), str(path)), path)
    return ImageFile(path)


def _map_cache_file(file: Path) -> np.ndarray | None:
    try:
        pixels = np.load(file, mmap_mode="r")
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    except (OSError, ValueError, EOFError):
        return None


def _get_size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


@lru_cache(maxsize=1024)
def _hash_file_cached(path: Path, _mtime_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
