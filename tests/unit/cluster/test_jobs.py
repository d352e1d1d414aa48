"""Following a job through lost connections, with a mock of Ray's client."""

from unittest import mock

import pytest
from ray.job_submission import JobStatus

import limbwise
from limbwise.cluster import jobs

ADDRESS = "http://127.0.0.1:1"


@pytest.fixture
def client(monkeypatch):
    client = mock.Mock()
    monkeypatch.setattr(jobs, "_Client", lambda _: client)
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0)
    return client


def test_a_lost_connection_repeats_no_output_and_fails_no_job(client, capsys):
    outage = [ConnectionError(), RuntimeError("Request failed with status code 502")]
    client.get_job_status.side_effect = [JobStatus.RUNNING, *outage, JobStatus.SUCCEEDED]
    client.get_job_logs.side_effect = ["first\n", 'first\n{"run_id": "a"}\n']
    assert limbwise.submit(ADDRESS, ["demo"]) == {"run_id": "a"}
    output = capsys.readouterr().err
    assert (output.count("first"), output.count("connection was lost")) == (1, 1)
    client.submit_job.assert_called_once()


def test_a_cluster_that_stays_unreachable_does_not_mean_a_failed_job(client, monkeypatch):
    monkeypatch.setattr(jobs, "_RECONNECT_TIMEOUT_SECONDS", 0)
    client.get_job_status.side_effect = ConnectionError
    with pytest.raises(limbwise.LimbwiseError, match=r"may still be running.*--job-id night"):
        limbwise.submit(ADDRESS, ["demo"], job_id="night")
    client.stop_job.assert_not_called()


def test_a_job_id_alone_follows_that_job(client):
    client.get_job_status.return_value = JobStatus.FAILED
    client.get_job_logs.return_value = ""
    with pytest.raises(limbwise.LimbwiseError, match="The job failed"):
        limbwise.submit(ADDRESS, job_id="night")
    client.submit_job.assert_not_called()
