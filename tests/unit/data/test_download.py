"""`limbwise data fetch`, against a loopback server that the tests start."""

import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import limbwise
from limbwise.errors import LimbwiseError


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(content=b"", version='"1"', cut_at=None, starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            resumes = self.headers["If-Range"] == state.version
            start = int(self.headers["Range"].strip("bytes=-")) if resumes else 0
            state.starts.append(start)
            self.send_response(206 if resumes else 200 if state.content else 404)
            self.send_header("ETag", state.version)
            self.send_header("Content-Length", str(len(state.content) - start))
            self.end_headers()
            self.wfile.write(state.content[start : state.cut_at])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{server.server_port}/files/"
        yield state
        server.shutdown()


def create_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def create_tar(name, target=None):
    entry = tarfile.TarInfo(name)
    if target:
        entry.type, entry.linkname = tarfile.SYMTYPE, target
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(entry)
    return content.getvalue()


@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_download_resumes_unless_the_file_changed(mirror, scenes, tmp_path, changed):
    files = {
        str(p.relative_to(scenes / "lsp")): p.read_bytes() for p in (scenes / "lsp").rglob("*.*")
    }
    mirror.content = create_zip(files | {"padding": bytes(200_000)})
    mirror.cut_at = 150_000
    with pytest.raises(LimbwiseError, match="again to resume"):
        limbwise.fetch_data("lsp", tmp_path, mirror=mirror.url)
    assert not (tmp_path / "lsp").exists()

    mirror.cut_at = None
    mirror.version = '"2"' if changed else '"1"'
    for _ in range(2):
        directory = limbwise.fetch_data("LSP", tmp_path, mirror=mirror.url)
    assert [start > 0 for start in mirror.starts] == [False, not changed]
    assert all((directory / name).read_bytes() == content for name, content in files.items())
    assert not list(tmp_path.rglob("*.zip*"))


def test_voc_is_extracted_to_the_path_that_recipes_read(mirror, tmp_path):
    mirror.content = create_tar("VOCdevkit/VOC2012/ImageSets/Main/val.txt")
    limbwise.fetch_data("voc2012", tmp_path, mirror=mirror.url)
    assert (tmp_path / "voc/VOC2012/ImageSets/Main/val.txt").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lsp", create_zip({"../../../escaped": b""}), "would be extracted outside"),
        ("voc2012", create_tar("../../../escaped"), "would be extracted outside"),
        ("voc2012", create_tar("escaped", target="../../.."), "is a link"),
        ("lsp", b"<html>moved</html>", "is corrupt"),
        ("stanford40", create_zip({"readme": b""}), "is not a data set"),
        ("coco", b"", "404"),
        ("mpii", b"", "There are: lsp"),
    ],
    ids=range(7),
)
def test_unsafe_or_invalid_archives_are_not_extracted(mirror, tmp_path, name, content, message):
    mirror.content = content
    with pytest.raises(LimbwiseError, match=message):
        limbwise.fetch_data(name, tmp_path / "data", mirror=mirror.url)
    assert not [*tmp_path.rglob("escaped"), *tmp_path.glob("data/[!.]*/*")]


def test_fetch_keeps_a_symbolic_link_and_removes_a_killed_extraction(mirror, tmp_path):
    mirror.content = create_tar("VOCdevkit/VOC2012/ImageSets/Main/val.txt")
    link = tmp_path / "data/voc/VOC2012"
    destination = tmp_path / "disk/voc"
    link.parent.mkdir(parents=True)
    destination.mkdir(parents=True)
    link.symlink_to(destination)
    (tmp_path / "disk/.partial-0123456789ab/VOCdevkit").mkdir(parents=True)
    limbwise.fetch_data("voc2012", tmp_path / "data", mirror=mirror.url)
    assert link.is_symlink()
    assert (destination / "ImageSets/Main/val.txt").exists()
    assert list(destination.parent.iterdir()) == [destination]


@pytest.mark.parametrize("name", ["lsp", "lsp/notes.txt"])
def test_fetch_refuses_to_replace_user_files(mirror, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user content")
    with pytest.raises(LimbwiseError, match="lsp is not a"):
        limbwise.fetch_data("lsp", tmp_path, mirror=mirror.url)
    assert (tmp_path / name).read_text() == "user content"
    assert mirror.starts == []
