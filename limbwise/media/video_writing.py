"""Writing video, a frame at a time. PyAV is imported only when a video is opened."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from limbwise.errors import LimbwiseError
from limbwise.runtime.outputs import stage_output

_ENCODER_OPTIONS = {
    "preset": "ultrafast",
    "crf": "23",
    # The matrix and range of OpenCV's RGB to YUV conversion.
    "colorspace": "smpte170m",
    "color_range": "tv",
}


@contextmanager
def open_video_writer(
    path: Path, rate: Fraction | int, shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray, int], None]]:
    """Yield a function that takes an RGB image and its frame index, and writes H.264 in MP4.

    Skipped indices become black frames. Players need 4:2:0 chroma and therefore even dimensions,
    so an odd height or width in `shape` is padded by one pixel at the bottom or right.
    """
    import av

    frame_count = 0

    def encode_frame(image: np.ndarray) -> None:
        nonlocal frame_count
        if image.shape[0] % 2 or image.shape[1] % 2:
            bottom, right = image.shape[0] % 2, image.shape[1] % 2
            image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
        frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
        frame.pts = frame_count
        container.mux(stream.encode(frame))
        frame_count += 1

    def write_frame(image: np.ndarray, index: int) -> None:
        while frame_count < index:
            encode_frame(np.zeros_like(image))
        encode_frame(image)

    try:
        with (
            stage_output(path) as temporary_path,
            temporary_path.open("wb") as file,
            av.open(file, "w", format="mp4") as container,
        ):
            stream = container.add_stream("libx264", rate, options=_ENCODER_OPTIONS)
            stream.cctx.height, stream.cctx.width = (side + side % 2 for side in shape[:2])
            stream.cctx.pix_fmt = "yuv420p"
            stream.cctx.thread_type = "FRAME"
            yield write_frame
            container.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise LimbwiseError(
            f"{path} cannot be written as H.264: {error.strerror}. Use --no-overlays."
        ) from error
