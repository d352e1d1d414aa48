"""SLEAP's `.slp` and `.pkg.slp` files. sleap-io parses them, and never opens their videos."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from limbwise.data.formats.base import Format
from limbwise.data.formats.projects.poses import (
    LabelledImage,
    LabelledPose,
    build_split,
    create_labelled_file,
    create_project_skeleton,
)
from limbwise.data.parsing.limits import check_size
from limbwise.data.parsing.paths import create_file_locator, list_label_files, name_splits
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import Hdf5Frame, VideoFrame
from limbwise.structures.sample import Split

_HDF5_SUFFIXES = (".slp", ".h5", ".hdf5")
_LABEL_DATASETS = ("frames", "instances", "points", "pred_points")

type _ImageFactory = Callable[[int, list[LabelledPose]], LabelledImage]
"""Takes a frame index and that frame's poses."""


def list_splits(path: Path) -> list[str]:
    return list(_find_files(path))


def read_sleap(path: Path, split: str, context: ReadContext) -> Split:
    file = _find_files(path)[split]
    labels = _load_labels(file)
    skeleton = _choose_skeleton(labels, file)
    names = list(skeleton.node_names)
    symmetries = (sorted(pair, key=names.index) for pair in skeleton.symmetry_names)
    project_skeleton = create_project_skeleton(
        file, names, skeleton.edge_names, context, flip_pairs=[(a, b) for a, b in symmetries]
    )

    locate_file = _create_video_locator(file)
    factories: dict[int, _ImageFactory | None] = {}
    video_numbers = {id(video): number for number, video in enumerate(labels.videos)}
    images = []
    with context.collect_notes(file) as notes:
        for frame in labels.labeled_frames:
            record = f"frame {frame.frame_idx}"
            poses = [
                LabelledPose(instance.numpy(), track_id=instance.track and instance.track.name)
                for instance in frame.user_instances
            ]
            notes["predicted instances, which are not labels"] += [record] * len(
                frame.predicted_instances
            )
            if all(pose.is_empty for pose in poses) and not frame.is_negative:
                notes["frames without labels, which are left out"].append(record)
                continue
            number = video_numbers[id(frame.video)]
            with context.collect_errors():
                if number not in factories:
                    factories[number] = None  # A missing video is reported once.
                    factories[number] = _open_video(frame, number, file, locate_file)
                if create_image := factories[number]:
                    images.append(create_image(int(frame.frame_idx), poses))
    return build_split(images, project_skeleton, file, context)


def _find_files(path: Path) -> dict[str, Path]:
    return name_splits(path, list_label_files(path, ".slp"))


def _load_labels(file: Path) -> Any:
    import h5py
    import sleap_io

    try:
        with h5py.File(file, "r") as content:
            size = sum(content[name].nbytes for name in _LABEL_DATASETS if name in content)
        check_size(size, "SLEAP label", file)
        return sleap_io.load_slp(str(file), open_videos=False)
    except LimbwiseError:
        raise
    except Exception as error:  # h5py and sleap-io raise many types.
        raise LimbwiseError(
            f"{file} is truncated or not a SLEAP file ({error}). Replace it with a whole copy."
        ) from error


def _choose_skeleton(labels: Any, file: Path) -> Any:
    used = {
        tuple(instance.skeleton.node_names): instance.skeleton
        for frame in labels.labeled_frames
        for instance in frame.user_instances
    }
    if len(used) > 1:
        raise LimbwiseError(
            f"{file} has instances of {len(used)} skeletons, and a model has one. Export each "
            "skeleton's instances to a file of its own."
        )
    if not used:
        raise LimbwiseError(
            f"{file} has no labelled instances, and predicted ones are not labels. In SLEAP, "
            "double-click a prediction to make it one."
        )
    return next(iter(used.values()))


def _create_video_locator(file: Path) -> Callable[[str], Path]:
    """A function from a recorded path to the file, which may have moved next to `file`."""
    locate_moved = create_file_locator([file.parent, file.parent / "videos", file.parent.parent])
    name_by_path: dict[Path, str] = {}

    def locate_file(name: str) -> Path:
        recorded = file.parent / name  # That is `name`, if it is absolute.
        path = recorded if recorded.is_file() else locate_moved(name)
        if path is None:
            raise LimbwiseError(f"{file} labels {name}, which is missing. Put it in {file.parent}.")
        if name_by_path.setdefault(path, name) != name:
            raise LimbwiseError(
                f"{file} labels {name_by_path[path]} and {name}, and both match {path}. Put each "
                f"in a subdirectory of {file.parent} that has its recorded directory's name."
            )
        return path

    return locate_file


def _open_video(
    frame: Any, number: int, file: Path, locate_file: Callable[[str], Path]
) -> _ImageFactory:
    """`frame` is any labelled frame of the video with that `number`."""
    video = frame.video
    metadata = video.backend_metadata
    if "crop" in metadata:
        raise LimbwiseError(
            f"{file}: video {number} is a virtual crop. Export the labels with their frames."
        )
    if isinstance(video.filename, list):

        def create_file_image(index: int, poses: list[LabelledPose]) -> LabelledImage:
            if index >= len(video.filename):
                raise LimbwiseError(f"{file}: video {number} has no image {index}.")
            name = video.filename[index]
            return create_labelled_file(f"{number}/{index}", locate_file(name), poses)

        return create_file_image

    path = locate_file(video.filename)

    def create_source(index: int) -> Hdf5Frame | VideoFrame:
        if path.suffix.lower() not in _HDF5_SUFFIXES:
            return VideoFrame(path, index)
        input_format = metadata.get("input_format") or "channels_last"
        return Hdf5Frame(path, metadata.get("dataset") or "", index, input_format)

    size = create_source(int(frame.frame_idx)).read_size()
    if (shape := metadata.get("shape")) and len(shape) == 4:
        size = int(shape[2]), int(shape[1])  # Validation compares it with the frames.
    clip = f"{number}-{path.name.partition('.')[0]}"
    return lambda index, poses: LabelledImage(
        f"{number}/{index}", create_source(index), poses, size, clip, index
    )


FORMAT = Format("sleap", "a .slp file (SLEAP)", list_splits, read_sleap)
