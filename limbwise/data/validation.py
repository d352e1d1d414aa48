"""Decoding every image in advance, so that a corrupt image cannot end a run part-way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, chain
from operator import attrgetter

from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import ImageInfo, ImageSource, Sample

_THREAD_COUNT = 8
_IMAGES_PER_TASK = 32
_ROBOFLOW_SEPARATOR = ".rf."


def validate_images(
    splits: Mapping[str, Sequence[Sample]], context: ReadContext
) -> dict[str, list[Sample]]:
    """The valid samples, with size, digest, bit depth and group. The others become problems."""
    sources = (sample.source for sample in chain.from_iterable(splits.values()))
    results = map_sources(_inspect_source, sources)
    context.problems += [result for result in results.values() if isinstance(result, str)]

    valid_splits = {}
    first_uses: dict[str, tuple[str, ImageSource]] = {}
    for name, samples in splits.items():
        valid_samples = []
        for sample in samples:
            if isinstance(info := results[sample.source], str):
                continue
            first_split, first_source = first_uses.setdefault(info.digest, (name, sample.source))
            if first_split != name:
                context.problems.append(
                    f"{sample.source} in {name} is a duplicate of {first_source} in {first_split}. "
                    "Remove one, or the scores would be too high."
                )
            if sample.size in (None, info.size):
                valid_samples.append(_apply_image_info(sample, info))
            else:
                context.problems.append(_describe_size_mismatch(sample, info.size))
        valid_splits[name] = assign_group_ids(valid_samples)
    return valid_splits


def assign_group_ids(samples: Sequence[Sample]) -> list[Sample]:
    """Set each empty `group_id`, from the samples' digests and file names.

    Copies of an image get the same id, and so do the augmented versions that Roboflow exports.
    """
    group_by_digest = {sample.digest: sample.group_id for sample in samples if sample.group_id}
    group_by_digest |= {
        sample.digest: sample.path.name.partition(_ROBOFLOW_SEPARATOR)[0]
        for sample in sorted(samples, key=lambda sample: sample.path.name)
        if _ROBOFLOW_SEPARATOR in sample.path.name and not sample.group_id
    }
    return [
        replace(
            sample, group_id=sample.group_id or group_by_digest.get(sample.digest, sample.digest)
        )
        for sample in samples
    ]


def map_sources[Result](
    function: Callable[[ImageSource], Result], sources: Iterable[ImageSource]
) -> dict[ImageSource, Result]:
    """Call `function` in threads, on each distinct source. A video's frames are read in order."""
    distinct_sources = list(dict.fromkeys(sources))
    frames_by_video = defaultdict(list)
    for source in distinct_sources:
        if source.frame_index is not None:
            frames_by_video[source.path].append(source)
    tasks = [
        *(sorted(frames, key=attrgetter("frame_index")) for frames in frames_by_video.values()),
        *batched((s for s in distinct_sources if s.frame_index is None), _IMAGES_PER_TASK),
    ]
    is_cancelled = False

    def run_task(task: Sequence[ImageSource]) -> list[tuple[ImageSource, Result]]:
        return [(source, function(source)) for source in task if not is_cancelled]

    pool = ThreadPoolExecutor(_THREAD_COUNT)
    try:
        results = dict(chain.from_iterable(pool.map(run_task, tasks)))
    finally:
        is_cancelled = True  # One task can be a whole video.
        pool.shutdown(cancel_futures=True)
    return {source: results[source] for source in distinct_sources}


def _inspect_source(source: ImageSource) -> ImageInfo | str:
    try:
        return source.inspect()
    except LimbwiseError as error:
        return str(error)


def _apply_image_info(sample: Sample, info: ImageInfo) -> Sample:
    return replace(
        sample,
        size=info.size,
        digest=info.digest,
        bit_depth=info.bit_depth,
        group_id=sample.group_id or info.clip_id,
        frame_index=sample.source.frame_index if sample.frame_index is None else sample.frame_index,
    )


def _describe_size_mismatch(sample: Sample, size: tuple[int, int]) -> str:
    cause = "It was probably resized after it was labelled."
    if sample.size == size[::-1]:
        cause = (
            "Its labels probably ignore its EXIF rotation, which Limbwise applies. Remove the "
            "file's orientation tag, or label it as a viewer shows it."
        )
    actual, expected = ("x".join(map(str, sides or ())) for sides in (size, sample.size))
    return f"{sample.source} is {actual}, but its labels are for a size of {expected}. {cause}"
