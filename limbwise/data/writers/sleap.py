"""Writing a SLEAP file per split. Videos are referred to, and images are copied."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limbwise.data.writers.base import LabelSet, assign_image_names, get_stored_pose, write_images
from limbwise.media.sources import VideoFrame
from limbwise.structures.sample import Instance, Sample
from limbwise.structures.skeleton import Skeleton


def write_sleap(labels: LabelSet, directory: Path) -> None:
    import sleap_io

    labels.note_unstored(identities=True)
    directory.mkdir(parents=True, exist_ok=True)
    skeleton = convert_skeleton(labels.skeleton)
    for split, samples in labels.splits.items():
        identities = (p.track_id for s in samples for p in s.people if p.track_id is not None)
        tracks = {name: sleap_io.Track(str(name)) for name in dict.fromkeys(identities)}
        frames = []
        for sample, video, index in _assign_videos(samples, directory, split):
            instances = [
                _convert_instance(person, labels.skeleton, skeleton, tracks.get(person.track_id))  # type: ignore[arg-type]
                for person in sample.people
            ]
            is_negative = not (instances or labels.is_model_labelled)
            frames.append(sleap_io.LabeledFrame(video, index, instances, is_negative))
        suggested = frames if labels.is_model_labelled else []
        content = sleap_io.Labels(
            frames,
            skeletons=[skeleton],
            tracks=list(tracks.values()),
            suggestions=[sleap_io.SuggestionFrame(f.video, f.frame_idx) for f in suggested],
        )
        sleap_io.save_slp(content, str(directory / f"{split}.slp"), verbose=False)


def convert_skeleton(skeleton: Skeleton) -> Any:
    import sleap_io

    converted = sleap_io.Skeleton(list(skeleton.keypoints), name=skeleton.subject)
    converted.add_edges(list(skeleton.drawn_links))
    converted.add_symmetries(list(skeleton.flip_pairs))
    return converted


def create_video_record(paths: Path | Sequence[Path], size: tuple[int, int]) -> Any:
    """SLEAP's reference to a video file, or to a list of images of `size`. Nothing is opened."""
    import sleap_io

    if isinstance(paths, Path):
        name = paths.absolute().as_posix()
        return sleap_io.Video(name, backend_metadata={"filename": name}, open_backend=False)
    names = [path.as_posix() for path in paths]
    metadata = {"filename": names[0], "filenames": names, "shape": [len(names), *size[::-1], 3]}
    return sleap_io.Video(names, backend_metadata=metadata, open_backend=False)


def _assign_videos(
    samples: Sequence[Sample], directory: Path, split: str
) -> list[tuple[Sample, Any, int]]:
    """Each sample with its video and its index there. Images of one size form one video."""
    images = [sample for sample in samples if not isinstance(sample.source, VideoFrame)]
    names = assign_image_names(images)
    write_images(images, names, directory / split)
    groups: dict[Path | tuple[int, int], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.read_size() if sample.source in names else sample.path].append(sample)
    positions = {}
    for key, members in groups.items():
        paths = key if isinstance(key, Path) else [split / names[s.source] for s in members]
        video = create_video_record(paths, members[0].read_size())
        for index, sample in enumerate(members):
            positions[sample] = video, (sample.source.frame_index or 0) if paths is key else index
    return [(sample, *positions[sample]) for sample in samples]


def _convert_instance(person: Instance, skeleton: Skeleton, sleap_skeleton: Any, track: Any) -> Any:
    import sleap_io

    pose = get_stored_pose(person, skeleton)
    if person.confidence is None:
        return sleap_io.Instance.from_numpy(pose, sleap_skeleton, track=track)
    score = float(np.mean(person.confidence))
    return sleap_io.PredictedInstance.from_numpy(
        pose, sleap_skeleton, person.confidence, score, track=track
    )
