"""Downloading a file with resume, and unpacking an archive safely."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import requests

from limbwise.errors import LimbwiseError

_CHUNK_BYTES = 1 << 16
_TIMEOUT_SECONDS = 60


def download_file(url: str, path: Path, report_progress: Callable[[int, int], None]) -> None:
    """Resume a partial download, unless the server's file has changed.

    `report_progress` receives the downloaded and the total byte count.
    """
    partial_path = path.with_name(f"{path.name}.part")
    version_path = path.with_name(f"{path.name}.version")
    headers = {"Accept-Encoding": "identity"}
    if partial_path.exists() and version_path.exists() and version_path.read_text():
        headers |= {
            "Range": f"bytes={partial_path.stat().st_size}-",
            "If-Range": version_path.read_text(),
        }
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if (
                response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
                or "Range" not in headers
            ):
                response.raise_for_status()
                with partial_path.open(
                    "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
                ) as file:
                    version_path.write_text(
                        response.headers.get("ETag") or response.headers.get("Last-Modified", "")
                    )
                    total = file.tell() + int(response.headers.get("Content-Length", 0))
                    for chunk in response.iter_content(_CHUNK_BYTES):
                        file.write(chunk)
                        report_progress(file.tell(), total)
    except requests.RequestException as error:
        raise LimbwiseError(
            f"{url} could not be downloaded: {error}\nRun the command again to resume, or name "
            "another source with --mirror."
        ) from error
    partial_path.replace(path)
    version_path.unlink()


def extract_archive(archive: Path, directory: Path) -> None:
    """Refuses links, devices, paths outside `directory`, and content that exceeds free space."""
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zip_file:
                _check_members(
                    archive,
                    directory,
                    {member.filename: member.file_size for member in zip_file.infolist()},
                )
                zip_file.extractall(directory)
        else:
            with tarfile.open(archive) as tar_file:
                if special := [
                    member.name for member in tar_file if not (member.isfile() or member.isdir())
                ]:
                    raise LimbwiseError(f"{archive} is unsafe: {special[0]} is a link or a device.")
                _check_members(
                    archive, directory, {member.name: member.size for member in tar_file}
                )
                tar_file.extractall(directory, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise LimbwiseError(f"{archive} is corrupt ({error}). Delete it and try again.") from error


def _check_members(archive: Path, directory: Path, sizes: dict[str, int]) -> None:
    for name in map(PurePosixPath, sizes):
        if name.is_absolute() or ".." in name.parts:
            raise LimbwiseError(
                f"{archive} is unsafe: {name} would be extracted outside its directory."
            )
    if (required_bytes := sum(sizes.values())) > shutil.disk_usage(directory.parent).free:
        raise LimbwiseError(
            f"{archive} unpacks to {required_bytes / 1e9:.1f} GB, more than the disk has free."
        )
