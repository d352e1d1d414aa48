"""Converting a data set to another tool's format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.data.dataset import DatasetReader, Role
from limbwise.data.read_context import ReadContext
from limbwise.data.validation import validate_images
from limbwise.data.writers.base import LabelSet, sanitise_name
from limbwise.data.writers.registry import LABEL_WRITERS, resolve_label_format
from limbwise.errors import LimbwiseError
from limbwise.runtime.files import remove_abandoned_files, write_atomically
from limbwise.runtime.outputs import require_new_directory
from limbwise.runtime.progress import report_activity
from limbwise.structures.sample import Sample

_YOLO_SPLITS: dict[Role, str] = {"train": "train", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class ConversionResult:
    path: Path
    format: str
    images: int
    instances: int
    notes: list[str]
    """What was assumed in reading, and what the new format does not hold."""


def convert_data(
    path: AnyPath, out: AnyPath, *, format: str, category: str | None = None
) -> ConversionResult:
    """Write every split of the data set at `path` to the new directory `out`."""
    format_name = resolve_label_format(format)
    directory = resolve_output_path(out)
    require_new_directory(directory)
    reader = DatasetReader(Path(path).expanduser())
    context = ReadContext("person", category)
    names = reader.format.partition_splits(reader.splits)[0]
    splits = {name: reader.read(name, context) for name in names}
    skeleton = next((split.skeleton for split in splits.values() if split.skeleton), None)
    for name, split in splits.items():
        context.require_same_keypoints(skeleton, split.skeleton, f"{reader.path}: the {name} split")
    samples = validate_images({name: split.samples for name, split in splits.items()}, context)
    context.raise_problems()
    if skeleton is None:
        raise LimbwiseError(f"{reader.path} has no keypoints to convert.")

    output_names = _name_output_splits(reader, names, format_name)
    all_samples = [sample for split_samples in samples.values() for sample in split_samples]
    remove_abandoned_files(directory.parent)
    with (
        context.collect_notes(directory) as notes,
        report_activity(f"Writing {len(all_samples)} images"),
        write_atomically(directory) as temporary_directory,
    ):
        notes["splits that are not converted"] += [n for n in reader.splits if n not in names]
        notes["instances of other categories, which are not converted"] += _list_others(all_samples)
        if reader.format.one_pose:
            notes["images in which other people may be unlabelled"] += [
                sample.path.name for sample in all_samples
            ]
        renamed = {output_names[name]: samples[name] for name in names}
        LABEL_WRITERS[format_name](LabelSet(renamed, skeleton, notes), temporary_directory)
    instance_count = sum(len(sample.people) for sample in all_samples)
    return ConversionResult(directory, format_name, len(all_samples), instance_count, context.notes)


def _name_output_splits(
    reader: DatasetReader, names: Sequence[str], format_name: str
) -> dict[str, str]:
    output_names = {name: sanitise_name(name) for name in names}
    if format_name == "yolo":
        by_role = {reader.find_split_for_role(role): new for role, new in _YOLO_SPLITS.items()}
        output_names = {name: by_role[name] for name in names if name in by_role}
    if len({name.casefold() for name in output_names.values()}) < len(names):
        raise LimbwiseError(
            f"{format_name} cannot keep the splits {', '.join(names)} apart. Convert one at a "
            "time, by giving its file."
        )
    return output_names


def _list_others(samples: Sequence[Sample]) -> list[str]:
    return [s.path.name for s in samples for _ in range(len(s.instances) - len(s.people))]
