"""PASCAL VOC: detection splits and action splits."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from limbwise.data.formats.base import Format
from limbwise.data.parsing.paths import create_path_resolver
from limbwise.data.parsing.xml_files import (
    note_unlisted_files,
    parse_flag,
    read_box,
    read_names,
    read_size,
    read_text,
    read_xml,
)
from limbwise.data.read_context import ReadContext, read_lines
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Instance, Sample, Split
from limbwise.structures.skeleton import PERSON

_ACTION_PREFIX = "action/"


def _find_listings(directory: Path) -> dict[str, Path]:
    return {
        prefix + path.stem: path
        for prefix, task in (("", "Main"), (_ACTION_PREFIX, "Action"))
        for path in sorted(directory.glob(f"ImageSets/{task}/[!.]*.txt", case_sensitive=False))
    }


def list_voc_splits(directory: Path) -> list[str]:
    """`val` for detection and `action/val` for actions, and so on."""
    return [
        name for name in _find_listings(directory) if "_" not in name
    ]  # A _ marks a class list.


def partition_voc_splits(splits: list[str]) -> list[list[str]]:
    """The tasks overlap in images, and `trainval` repeats `train` and `val` if they exist."""
    distinct_splits = [
        name
        for name in splits
        if not (name.endswith("trainval") and name.removesuffix("val") in splits)
    ]
    return [
        [name for name in distinct_splits if name.startswith(_ACTION_PREFIX) == task]
        for task in (0, 1)
    ]


def read_voc(directory: Path, split: str, context: ReadContext) -> Split:
    is_action_split = split.startswith(_ACTION_PREFIX)
    listings = _find_listings(directory)
    resolve_path = create_path_resolver()
    annotation_directory = resolve_path(directory / "Annotations")
    samples = []
    with context.collect_notes(listings[split]) as notes:
        for name in read_names(listings[split], context):
            with context.collect_errors():
                root = read_xml(path := resolve_path(annotation_directory / f"{name}.xml"))
                instances = [
                    _parse_instance(element, path, is_action_split)
                    for element in root.iter("object")
                ]
                if is_action_split:
                    notes["objects that are left out because they have no <actions>"] += [
                        path.name for instance in instances if instance.actions is None
                    ]
                    instances = [instance for instance in instances if instance.actions is not None]
                image_path = directory / "JPEGImages" / f"{name}.jpg"
                samples.append(
                    Sample(name, ImageFile(image_path), tuple(instances), size=read_size(root))
                )
    _note_unused_files(listings, annotation_directory, context)
    if is_action_split:  # Only the people who act have boxes.
        return Split(samples)
    categories = frozenset(
        {PERSON, *(instance.category for sample in samples for instance in sample.instances)}
    )
    return Split([replace(sample, exhaustive_categories=categories) for sample in samples])


def _note_unused_files(
    listings: dict[str, Path], annotation_directory: Path, context: ReadContext
) -> None:
    listed_names = []
    with context.collect_notes(annotation_directory.parent) as notes:
        for name, path in listings.items():
            with suppress(LimbwiseError):  # Reading that split reports it.
                lines = list(filter(None, read_lines(path)))
                if "_" not in name:
                    listed_names += lines
                elif any(len(line.split()) == 1 for line in lines):  # Per-class lines have a flag.
                    notes["lists that are not splits because their name has a _"].append(path.name)
    note_unlisted_files(annotation_directory, listed_names, context)


def _parse_instance(element: Element, path: Path, with_actions: bool) -> Instance:
    box = read_box(element, path)
    category = read_text(element, "name")
    flags = element.find("actions")
    if not category:
        raise LimbwiseError(f"{path}: an object has no <name>.")
    if not with_actions or flags is None:
        difficult = parse_flag(element.findtext("difficult"), "difficult", path)
        return Instance(box, category, difficult=difficult)
    names = [flag.tag for flag in flags if parse_flag(flag.text, flag.tag, path)]
    return Instance(box, category, actions=frozenset(n for n in names if n.lower() != "other"))


FORMAT = Format(
    "voc", "ImageSets/ (VOC)", list_voc_splits, read_voc, partition_splits=partition_voc_splits
)
