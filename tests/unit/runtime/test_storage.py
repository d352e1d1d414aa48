"""Requests to an object store during an outage."""

from dataclasses import replace
from unittest import mock

import pytest

from limbwise.errors import LimbwiseError
from limbwise.runtime import storage

OUTAGE = OSError("AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7")


@pytest.fixture
def root(monkeypatch):
    monkeypatch.setattr(storage, "_get_filesystem", lambda _: (None, "bucket"))
    monkeypatch.setattr(storage, "_RETRY_SECONDS", 0)
    return storage.open_storage("s3://bucket")


def test_a_request_is_retried_until_the_store_responds(root, capsys):
    assert root.access(mock.Mock(side_effect=[OUTAGE, OUTAGE, "content"])) == "content"
    assert capsys.readouterr().err.count("Waiting up to 300 s for the storage") == 1


def test_a_longer_outage_ends_with_its_cause(root):
    with pytest.raises(LimbwiseError, match=r"The storage failed.*NETWORK_CONNECTION"):
        replace(root, outage_seconds=0.01).access(mock.Mock(side_effect=OUTAGE))


def test_a_refusal_and_a_check_before_the_run_are_not_retried(root):
    refusal = OSError("AWS Error ACCESS_DENIED during HeadObject operation")
    for path, error in ((root, refusal), (storage.disable_retries(root), OUTAGE)):
        with pytest.raises(LimbwiseError, match="The storage failed"):
            path.access(mock.Mock(side_effect=[error, "content"]))
