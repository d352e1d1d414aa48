"""Finding, reading and writing image files. In memory an image is (height, width, 3) RGB bytes.

An image is what a viewer shows, so its EXIF rotation is always applied.

A 16-bit file may come from a camera with fewer bits. Its values are scaled to 8 bits from
`bit_depth` significant bits, or from as many as its largest value needs if that is more.
"""

import io
import math
import threading
from operator import attrgetter
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from cachetools import LRUCache, cached
from PIL import ExifTags, Image, ImageOps

from limbwise.errors import LimbwiseError
from limbwise.media.video import is_video
from limbwise.runtime.storage import write_file

ImageInput = str | PathLike[str] | bytes | np.ndarray
"""A file's path, a file's content, or an array: (height, width, 3) RGB or (height, width) grey."""

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".avif"})
MAX_PIXELS = 250_000_000
MAX_BYTES = 1 << 30
# Listed with the others, so that they are reported rather than skipped.
_UNREADABLE_SUFFIXES = frozenset({".heic", ".heif"})
_CACHE_BYTES = 256 << 20  # Of decoded training images, in each process.
_REDUCTION_FLAGS = {
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
MIN_BIT_DEPTH = 8
MAX_BIT_DEPTH = 16

if Image.MAX_IMAGE_PIXELS:  # Pillow reads the headers, and its default limit is lower.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or path.suffix.lower() in _UNREADABLE_SUFFIXES


def list_files(directory: Path) -> list[Path]:
    """The entries of `directory`, recursively and in name order, except hidden ones."""
    depth = len(directory.parts)
    visible = (
        p for p in directory.rglob("*") if not any(n.startswith(".") for n in p.parts[depth:])
    )
    return sorted(visible, key=lambda path: path.parts)


def list_images(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise LimbwiseError(f"{directory} is not a directory. Check the path.")
    if not (paths := list(filter(is_image, list_files(directory)))):
        raise LimbwiseError(f"{directory} holds no images ({', '.join(sorted(SUFFIXES))}).")
    return paths


def read_image_file(path: Path) -> bytes:
    try:
        _require_readable(path)
        return path.read_bytes()
    except OSError as error:
        raise _create_read_error(path, error) from error


def read_image(path: Path, bit_depth: int = MIN_BIT_DEPTH) -> np.ndarray:
    return decode_image(read_image_file(path), str(path), bit_depth)


def read_reduced(path: Path, scale: float, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
    """An image that will be shown at `scale`, and the transform from its pixels to the file's.

    An image that is far larger than needed is decoded at a reduced size. The result is cached, and
    therefore read-only.
    """
    factor = min(max(_REDUCTION_FLAGS), 2 ** math.floor(math.log2(max(1, 0.7 / scale))))
    try:
        image = _read_reduced_cached(path, path.stat().st_mtime_ns, bit_depth, factor)
    except OSError as error:
        raise _create_read_error(path, error) from error
    return image, np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2]])


def read_image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    try:
        _require_readable(path)
        with path.open("rb") as file:
            return _read_header(file, str(path))[1]
    except OSError as error:
        raise _create_read_error(path, error) from error


def decode_image(encoded: bytes, name: str, bit_depth: int = MIN_BIT_DEPTH) -> np.ndarray:
    return _convert_to_uint8(
        decode_raw(encoded, name, keep_depth=bit_depth < MAX_BIT_DEPTH), bit_depth
    )


def decode_raw(
    encoded: bytes, name: str, keep_depth: bool = True, reduction: int = 1
) -> np.ndarray:
    """RGB of uint8 or, with `keep_depth`, of uint16 if the file holds that."""
    image_format = _read_header(io.BytesIO(encoded), name)[0]
    decoder_reduces = reduction > 1 and image_format in ("JPEG", "MPO")
    image: np.ndarray | None
    if image_format == "AVIF":  # OpenCV ignores AVIF's rotation and mirror properties.
        try:
            image = np.array(
                ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))).convert("RGB")
            )
        except (OSError, RuntimeError, SyntaxError) as error:
            raise _create_decode_error(name) from error
    else:
        flags = _REDUCTION_FLAGS[reduction] if decoder_reduces else cv2.IMREAD_COLOR_RGB
        flags |= keep_depth * cv2.IMREAD_ANYDEPTH
        # imread would pad a truncated JPEG with grey; imdecode refuses it.
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if image is None:
        raise _create_decode_error(name)
    if image.dtype not in (np.uint8, np.uint16):
        raise LimbwiseError(f"{name} holds {image.dtype} values. Save it with 8 or 16 bits.")
    if decoder_reduces:
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    if reduction > 1:
        return cv2.resize(image, None, None, 1 / reduction, 1 / reduction, cv2.INTER_AREA)
    return image


def measure_bit_depth(image: np.ndarray) -> int:
    """The smallest of 8, 10, 12, 14 and 16 bits that holds every value."""
    if image.dtype == np.uint8:
        return MIN_BIT_DEPTH
    return max(MIN_BIT_DEPTH, 2 * math.ceil(int(image.max()).bit_length() / 2))


def load_image(source: ImageInput, bit_depth: int = MIN_BIT_DEPTH) -> np.ndarray:
    if isinstance(source, bytes):
        return decode_image(source, "The image", bit_depth)
    if isinstance(source, str | PathLike):
        return read_image(Path(source).expanduser(), bit_depth)
    return _convert_to_uint8(convert_array_to_rgb(source), bit_depth)


def convert_array_to_rgb(array: np.ndarray) -> np.ndarray:
    """Check an RGB or grey array of uint8 or uint16, and return it as (height, width, 3)."""
    image = np.asarray(array)
    has_image_shape = image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,)) and image.size
    if image.dtype not in (np.uint8, np.uint16) or not has_image_shape:
        raise LimbwiseError(
            "An image must be (height, width, 3) RGB or (height, width) grey, of uint8 or uint16, "
            f"not {image.shape} of {image.dtype}."
        )
    return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    if suffix.lower() not in SUFFIXES or not cv2.haveImageWriter(suffix):
        raise LimbwiseError(f"Images cannot be written as '{suffix}'. Use .jpg or .png.")
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    write_file(path, encode_image(image, path.suffix))


@cached(LRUCache(_CACHE_BYTES, attrgetter("nbytes")), lock=threading.Lock())
def _read_reduced_cached(path: Path, _mtime_ns: int, bit_depth: int, factor: int) -> np.ndarray:
    keep_depth = bit_depth < MAX_BIT_DEPTH
    image = _convert_to_uint8(
        decode_raw(read_image_file(path), str(path), keep_depth, factor), bit_depth
    )
    image.flags.writeable = False
    return image


def _convert_to_uint8(image: np.ndarray, bit_depth: int) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    return (image >> max(bit_depth, measure_bit_depth(image)) - MIN_BIT_DEPTH).astype(np.uint8)


def _read_header(file: io.BufferedIOBase, name: str) -> tuple[str | None, tuple[int, int]]:
    """The format's name, and the width and height after rotation."""
    try:
        with Image.open(file) as image:  # type: ignore[arg-type]
            # PNG's getexif would decode the pixels in search of a late tag.
            orientation = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation)
            width, height = image.size
    except Image.DecompressionBombError:
        raise _create_size_error(name) from None
    except (OSError, ValueError, SyntaxError) as error:
        raise _create_decode_error(name) from error
    if width * height > MAX_PIXELS:
        raise _create_size_error(name)
    return image.format, (height, width) if orientation in _TRANSPOSED_ORIENTATIONS else (
        width,
        height,
    )


def _require_readable(path: Path) -> None:
    if is_video(path):
        raise LimbwiseError(
            f"{path} is a video, not an image. Use `limbwise predict` or "
            "limbwise.predict(model, video, out), or pass its frames as arrays."
        )
    if path.stat().st_size > MAX_BYTES:
        raise LimbwiseError(f"{path} is larger than {MAX_BYTES >> 30} GiB. Compress or scale it.")
    if path.suffix.lower() in _UNREADABLE_SUFFIXES:
        raise LimbwiseError(f"{path} is HEIF, which Limbwise cannot decode. Convert it to JPEG.")


def _create_read_error(path: Path, error: OSError) -> LimbwiseError:
    if isinstance(error, FileNotFoundError):
        return LimbwiseError(f"{path} is missing.")
    return LimbwiseError(f"{path} cannot be read: {error.strerror}.")


def _create_size_error(name: str) -> LimbwiseError:
    return LimbwiseError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Scale it down.")


def _create_decode_error(name: str) -> LimbwiseError:
    return LimbwiseError(f"{name} is truncated or not an image. Replace it with a whole copy.")
