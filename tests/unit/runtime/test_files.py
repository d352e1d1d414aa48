from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from limbwise.runtime.cache import lock_directory
from limbwise.runtime.files import (
    compute_source_digest,
    remove_abandoned_files,
    write_atomically,
    write_json,
)


def test_locking_a_directory_keeps_a_concurrent_write(tmp_path):
    with write_atomically(tmp_path / "trial.json") as temporary_path:
        temporary_path.write_text("{}")
        with lock_directory(tmp_path):
            pass
    assert (tmp_path / "trial.json").read_text() == "{}"


def test_writers_and_cleanup_run_concurrently(tmp_path):
    def write_records(name):
        for value in range(100):
            write_json(tmp_path / name, value)
            remove_abandoned_files(tmp_path)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(write_records, "abc"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        "abc", "99"
    )


def test_the_source_digest_covers_other_subpackages(monkeypatch):
    original_digest = compute_source_digest()
    read_text = Path.read_text

    def read_edited_text(path, encoding):
        return read_text(path, encoding) + ("# Edited" if path.parent.name == "trainers" else "")

    monkeypatch.setattr(Path, "read_text", read_edited_text)
    assert compute_source_digest() != original_digest
