"""Running a model over image and video files, and writing the results."""

import hashlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.api.references import create_model_factory
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.inference.pipeline import InferenceCounts, InferencePipeline, VideoOptions
from limbwise.inference.predictor import Query
from limbwise.inference.sources import FileSource, find_input_files
from limbwise.inference.video.journal import open_journal
from limbwise.inference.writers.overlays import (
    OVERLAY_DIRECTORY,
    OverlayWriter,
    find_previous_overlays,
    remove_stale_overlays,
)
from limbwise.inference.writers.registry import get_writer_class
from limbwise.media.video import is_video, parse_frame_range
from limbwise.models.base import DETECTION_INTERVAL, Model
from limbwise.runtime.executor import Pool, ThreadPool
from limbwise.runtime.files import compute_digest, compute_source_digest, remove_abandoned_files
from limbwise.runtime.outputs import require_replaceable


@dataclass(kw_only=True)
class PredictionResult(InferenceCounts):
    """Each frame of a video counts as one image."""

    predictions: Path
    """The first results file."""
    files: list[Path]
    """Every results file."""
    problems: list[str]
    """One message for each file that could not be read, entirely or in part."""


def predict(
    model: AnyPath,
    inputs: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    max_instances: int | None = None,
    max_people: int | None = None,
    min_score: float | None = None,
    n_best: int | None = None,
    pinned: Mapping[str, ArrayLike] | None = None,
    format: str | Sequence[str] = "coco",
    overlays: bool = True,
    frames: str | None = None,
    track: bool = True,
    detect_every: int | None = None,
    fill_gaps: int = 0,
    smooth: int = 1,
    actors: int | None = None,
    home: AnyPath | None = None,
) -> PredictionResult:
    """Write the results in each `format`, and `overlays/`. With `actors`, Ray does the work.

    `max_people` is another name for `max_instances`.
    """
    if max_people is None:
        max_people = max_instances
    elif max_instances is not None:
        raise LimbwiseError("Give max_instances or max_people, not both.")
    query = Query(max_people, min_score, n_best, pinned)
    if query.searches_poses and (max_people is not None or min_score is not None):
        raise LimbwiseError("--n-best and --pin do not go with --max-instances or --min-score.")
    detect_every = DETECTION_INTERVAL if detect_every is None else detect_every
    options = VideoOptions(track and not query.searches_poses, detect_every, fill_gaps, smooth)
    selection = parse_frame_range(frames)
    format_names = format.split(",") if isinstance(format, str) else ",".join(format).split(",")
    writer_classes = dict.fromkeys(get_writer_class(name.strip()) for name in format_names)
    output_directory = resolve_output_path(out)
    entries = [inputs] if isinstance(inputs, str | PathLike) else inputs
    given_paths = [Path(entry).expanduser() for entry in entries]

    previous_overlays = find_previous_overlays(output_directory)
    if not (paths := find_input_files(given_paths, previous_overlays)):
        raise LimbwiseError(
            f"There are no inputs except earlier overlays in {output_directory}. "
            "To predict on those, choose another --out."
        )
    videos = list(filter(is_video, paths))
    if not videos and (frames or options.is_filtered):
        raise LimbwiseError("--frames, --smooth and --fill-gaps need a video among the inputs.")
    writers = [writer_class(output_directory, paths) for writer_class in writer_classes]
    result_paths = [path for writer in writers for path in writer.list_output_paths()]
    if overlays:
        writers.append(OverlayWriter(output_directory, paths))
    output_paths = [path for writer in writers for path in writer.list_output_paths()]
    _check_outputs(given_paths, output_paths, previous_overlays)
    remove_abandoned_files(output_directory)
    remove_abandoned_files(output_directory / OVERLAY_DIRECTORY)

    context = ReadContext()
    source = FileSource(paths, context, selection)
    with ExitStack() as stack:
        pool, worker_count = stack.enter_context(
            _open_pool(create_model_factory(model, home), actors)
        )
        journal = None
        if videos:
            states = [
                (path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in videos
            ]
            (key,) = pool.map(
                _compute_journal_key, [repr((states, selection, query, detect_every))]
            )
            journal = stack.enter_context(open_journal(output_directory, key))
        pipeline = InferencePipeline(pool, worker_count, query, options, writers)
        counts = pipeline.run(source, context, journal)
    remove_stale_overlays(previous_overlays)
    files = [path for path in result_paths if path.exists()]
    return PredictionResult(
        **vars(counts), predictions=files[0], files=files, problems=context.problems
    )


def _compute_journal_key(model: Model, settings: str) -> str:
    """A hash of everything that determines the chunks and their results."""
    weights = hashlib.sha256()
    for _, tensor in sorted(model.get_tensors().items()):  # Safetensors loads them in any order.
        weights.update(tensor.cpu().contiguous().numpy())
    return compute_digest(weights.hexdigest(), model.description, settings, compute_source_digest())


@contextmanager
def _open_pool(
    create_model: Callable[[], Model], actors: int | None
) -> Iterator[tuple[Pool[Model], int]]:
    """The pool, and its number of workers."""
    if actors is None:
        threads = ThreadPool(create_model())
        yield threads, threads.thread_count
        return
    if actors < 1:
        raise LimbwiseError(f"actors must be at least 1, not {actors}.")
    from limbwise.cluster.executor import RayExecutor
    from limbwise.cluster.resources import Resources
    from limbwise.cluster.runtime import open_ray_runtime

    with open_ray_runtime(None) as embedded:
        executor = RayExecutor(Resources(actors=actors), 1, embedded, Path())
        executor.wait_for_nodes()
        with executor.open_pool(create_model) as pool:
            yield pool, actors


def _check_outputs(
    given_paths: Sequence[Path], output_paths: Sequence[Path], previous_overlays: Container[Path]
) -> None:
    """Raise if the call would replace a user's file, or delete a file that was given as input."""
    for path in output_paths:
        require_replaceable(path)
    resolved_outputs = {path.resolve() for path in output_paths}
    for path in given_paths:
        if path.resolve() in previous_overlays and path.resolve() not in resolved_outputs:
            raise LimbwiseError(
                f"{path} is an earlier overlay in the output directory. "
                "Remove it from the inputs, or choose another --out."
            )
