"""Credentials appear in no message, log or job command."""

import pytest

import limbwise
from limbwise.errors import LimbwiseError, redact_credentials
from limbwise.runtime.storage import open_storage


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://key:se/cr@t@bucket/a?region=x", "s3://***@bucket/a?region=x"),
        ("https://token@host:5000", "https://***@host:5000"),
        ("s3://bucket?secret_key=abc&region=x", "s3://bucket?secret_key=***&region=x"),
        ("models:/a@champion at http://host:5000/", "models:/a@champion at http://host:5000/"),
    ],
)
def test_credentials_are_redacted(uri, expected):
    assert redact_credentials(uri) == str(LimbwiseError(uri)) == expected


def test_storage_never_prints_its_credentials():
    path = open_storage("s3://key:hunter2@bucket/runs") / "stage"
    assert "hunter2" not in f"{path} {path!r}"


def test_submit_rejects_a_command_with_credentials(tmp_path):
    with pytest.raises(LimbwiseError, match="would log the credentials"):
        limbwise.submit(tmp_path / "cluster.yaml", ["demo", "--storage", "s3://key:hunter2@bucket"])
