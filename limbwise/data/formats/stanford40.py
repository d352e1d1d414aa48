"""Stanford 40 Actions (Yao et al., 2011). Only the person who acts has a box."""

from contextlib import suppress
from pathlib import Path

from limbwise.data.formats.base import Format
from limbwise.data.parsing.paths import create_path_resolver
from limbwise.data.parsing.xml_files import (
    note_unlisted_files,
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


def _find_listings(directory: Path) -> dict[str, Path]:
    resolve_path = create_path_resolver()
    paths = {
        name: resolve_path(directory / "ImageSplits" / f"{name}.txt")
        for name in ("train", "val", "test")
    }
    return {name: path for name, path in paths.items() if path.is_file()}


def list_stanford40_splits(directory: Path) -> list[str]:
    return list(_find_listings(directory))


def read_stanford40(directory: Path, split: str, context: ReadContext) -> Split:
    listings = _find_listings(directory)
    resolve_path = create_path_resolver()
    annotation_directory = resolve_path(directory / "XMLAnnotations")
    samples = []
    for name in read_names(listings[split], context):
        with context.collect_errors():
            path = resolve_path(annotation_directory / f"{Path(name).stem}.xml")
            root = read_xml(path)
            people = []
            for element in root.iter("object"):
                if not (action := read_text(element, "action")):
                    raise LimbwiseError(f"{path}: an object has no <action>.")
                people.append(Instance(read_box(element, path), actions=frozenset({action})))
            samples.append(
                Sample(
                    path.stem,
                    ImageFile(directory / "JPEGImages" / name),
                    tuple(people),
                    size=read_size(root),
                )
            )
    with suppress(LimbwiseError):  # Reading that split reports it.
        stems = [Path(name).stem for listing in listings.values() for name in read_lines(listing)]
        note_unlisted_files(annotation_directory, stems, context)
    return Split(samples)


FORMAT = Format("stanford40", "ImageSplits/ (Stanford 40)", list_stanford40_splits, read_stanford40)
