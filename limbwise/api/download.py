"""Downloading the public data sets that built-in recipes read."""

from pathlib import Path
from typing import NamedTuple

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.data.dataset import DatasetReader
from limbwise.data.download import download_file, extract_archive
from limbwise.errors import LimbwiseError
from limbwise.runtime.cache import lock_directory
from limbwise.runtime.files import remove_abandoned_files, reserve_temporary_path, write_atomically
from limbwise.runtime.progress import show_progress

_MEGABYTE = 10**6


class _PublishedDataset(NamedTuple):
    directory: str
    urls: tuple[str, ...]
    archive_directory: str = ""
    """The archives' directory that holds the data set."""


_COCO_URL = "http://images.cocodataset.org"
_PUBLISHED_DATASETS = {
    "lsp": _PublishedDataset("lsp", ("https://sam.johnson.io/research/lsp_dataset.zip",)),
    "voc2012": _PublishedDataset(
        "voc/VOC2012",
        ("http://host.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",),
        "VOCdevkit/VOC2012",
    ),
    "stanford40": _PublishedDataset(
        "stanford40", ("http://vision.stanford.edu/Datasets/Stanford40.zip",)
    ),
    "coco": _PublishedDataset(
        "coco",
        (
            f"{_COCO_URL}/annotations/annotations_trainval2017.zip",
            f"{_COCO_URL}/zips/val2017.zip",
            f"{_COCO_URL}/zips/train2017.zip",
        ),
    ),
}


def fetch_data(name: str, root: AnyPath = "data", *, mirror: str | None = None) -> Path:
    """Download a data set into `root`, a recipe's `data.root`, and return its directory.

    `mirror` is the URL of a directory that holds the publisher's archives under the same names.
    """
    published = _PUBLISHED_DATASETS.get({"voc": "voc2012"}.get(name.lower(), name.lower()))
    if published is None:
        raise LimbwiseError(
            f"There is no data set '{name}'. There are: {', '.join(_PUBLISHED_DATASETS)}."
        )
    target = resolve_output_path(root) / published.directory
    download_directory = resolve_output_path(root) / ".downloads"
    with lock_directory(download_directory):
        if target.exists() and not target.is_dir():
            raise LimbwiseError(f"{target} is not a directory. Move it, or choose another --root.")
        if target.exists() and any(target.iterdir()):
            DatasetReader(target)  # Raises for other content, which is never replaced.
            return target
        destination = target.resolve()  # A symbolic link to another disk stays a link.
        remove_abandoned_files(destination.parent)
        archives = [download_directory / url.rpartition("/")[2] for url in published.urls]
        for url, archive in zip(published.urls, archives, strict=True):
            if not archive.exists():
                _download_archive(
                    f"{mirror.rstrip('/')}/{archive.name}" if mirror else url, archive
                )
        with (
            write_atomically(destination) as temporary_path,
            reserve_temporary_path(destination.parent) as unpacked,
        ):
            for archive in archives:
                extract_archive(archive, unpacked)
            DatasetReader(unpacked / published.archive_directory)
            (unpacked / published.archive_directory).rename(temporary_path)
        for archive in archives:
            archive.unlink()
    return target


def _download_archive(url: str, archive: Path) -> None:
    with show_progress(f"{archive.name} (MB)", 1) as update:
        download_file(
            url,
            archive,
            lambda downloaded, total: update(downloaded // _MEGABYTE, total=total // _MEGABYTE),
        )
