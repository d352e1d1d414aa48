"""YOLO-pose: per image a text file, with a row of class, box and keypoints for each object."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from limbwise.data.formats.base import Format
from limbwise.data.formats.yolo.layout import (
    YoloLayout,
    list_text_files,
    list_yolo_splits,
    resolve_settings_path,
)
from limbwise.data.formats.yolo.rows import RowParser
from limbwise.data.formats.yolo.subject import merge_unnamed_classes
from limbwise.data.read_context import ReadContext, RecordNotes, read_lines
from limbwise.errors import LimbwiseError
from limbwise.media.images import read_image_size
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Sample, Split
from limbwise.structures.skeleton import PERSON


def read_yolo(path: Path, split: str, context: ReadContext) -> Split:
    layout = YoloLayout(path)
    sources = layout.sources[split]
    with context.collect_notes(layout.origin) as notes:
        notes.update(layout.notes)
        notes["label files that belong to no split"] += [
            str(file.relative_to(layout.root)) for file in layout.list_unassigned_label_files()
        ]
    parser = RowParser(layout, context)
    categories = frozenset({PERSON, *parser.labels.values()})

    samples = []
    with context.collect_notes(f"{layout.root}: the {split} split") as notes:
        label_files = _pair_label_files(layout, sources, notes)
        image_ids = _assign_image_ids(list(label_files), layout.root)
        for image, file in label_files.items():
            with context.collect_errors():
                size = read_image_size(image)
                instances = []
                for number, line in enumerate(read_lines(file), start=1):
                    if line:
                        with context.collect_errors():
                            instances.append(parser.parse_row(line, size, file, number, notes))
                samples.append(
                    Sample(
                        image_ids[image], ImageFile(image), tuple(instances), categories, True, size
                    )
                )
        _report_orphans(layout, sources, set(label_files.values()), context, notes)
    if parser.labels:
        return Split(samples, parser.skeleton)
    return Split(
        samples, merge_unnamed_classes(parser.skeleton, parser.seen_classes, layout.origin, context)
    )


def _pair_label_files(
    layout: YoloLayout, sources: list[Path], notes: RecordNotes
) -> dict[Path, Path]:
    """The label file of each image that has one."""
    images = layout.list_images(sources, notes)
    candidates = {image: layout.find_label(image) for image in images}
    exact_matches = {file for image, file in candidates.items() if file and file.stem == image.stem}
    label_files = {}
    for image, file in candidates.items():
        # A.png gets a.txt only if there is no a.png.
        if file and (file.stem == image.stem or file not in exact_matches):
            label_files[image] = file
        else:
            notes[
                "images that are left out because they have no label file (an empty one marks "
                "background)"
            ].append(str(image.relative_to(layout.root)))
    if images and not label_files:
        directory = layout.map_to_labels(images[0].parent)
        state = "has no label file for them" if directory.is_dir() else "is missing"
        raise LimbwiseError(
            f"None of the {len(images)} images of {', '.join(map(str, sources))} is labelled: "
            f"{directory} {state}. Put a NAME.txt there for each image."
        )
    for file, image_count in Counter(label_files.values()).items():
        if image_count > 1:
            notes["label files that are used for several images of one name"].append(file.name)
    return label_files


def _report_orphans(
    layout: YoloLayout,
    sources: list[Path],
    used_files: set[Path],
    context: ReadContext,
    notes: RecordNotes,
) -> None:
    for source in filter(Path.is_dir, sources):
        directory = layout.map_to_labels(source)
        if directory != source:
            context.problems += [
                f"{file} labels an image that is missing."
                for file in list_text_files(directory)
                if file not in used_files
            ]
        notes["text files among the images that are not read"] += [
            file.name for file in list_text_files(source) if file not in used_files
        ]


def _assign_image_ids(images: Sequence[Path], root: Path) -> dict[Path, int | str]:
    """The file's stem, as a number if it is one; or its path where several have that id."""
    ids = {image: int(image.stem) if image.stem.isdecimal() else image.stem for image in images}
    counts = Counter(ids.values())
    return {
        image: image_id if counts[image_id] == 1 else image.relative_to(root).as_posix()
        for image, image_id in ids.items()
    }


FORMAT = Format(
    "yolo",
    "labels/, or data.yaml and a .txt beside each image (YOLO-pose)",
    list_yolo_splits,
    read_yolo,
    resolve_path=resolve_settings_path,
)
