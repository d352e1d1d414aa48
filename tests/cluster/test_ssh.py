"""Launching cluster-ssh.yaml on three machines, each with its own network namespace and sshd.

Only the values marked EDIT and the CPU counts are changed. There is no package index here, so each
machine's environment is prepared beforehand, and the file's install step is skipped.
"""

import os
import re
import shutil
import signal
import site
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml

from limbwise.experiments.store import TrackingStore
from tests.cluster.machines import Machine
from tests.cluster.processes import LIMBWISE, is_listening
from tests.helpers import TINY

PROJECT = Path(__file__).parents[2]
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
RECIPE = [*TINY, "resources.workers=1", "resources.actors=1"]
HEAD, *WORKERS = ADDRESSES = ["10.99.0.10", "10.99.0.11", "10.99.0.12"]


def install_limbwise(home):
    environment = home / "limbwise-venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{home}/limbwise-source\n{site.getsitepackages()[0]}\n")
    for name, entry in (
        ("ray", "ray.scripts.scripts import main"),
        ("mlflow", "mlflow.cli import cli"),
    ):
        script = environment / "bin" / name
        script.write_text(f"#!{environment}/bin/python\nfrom {entry} as run\nrun()\n")
        script.chmod(0o755)
    shutil.copy(PROJECT / "pyproject.toml", environment / "installed")
    (home / ".bashrc").write_text(
        f"export RAY_TMPDIR=/var NUMBA_CACHE_DIR={home.parent}/numba\n"
        "export MLFLOW_DISABLE_TELEMETRY=true\n"
    )


class SshCluster:
    def __init__(self, processes):
        self._processes = processes
        directory = processes.directory
        self.file = directory / "cluster.yaml"
        self.head, *self.workers = machines = [
            Machine(processes, f"m{index}", address) for index, address in enumerate(ADDRESSES)
        ]
        for machine in machines:
            install_limbwise(machine.home)
        for key in ("host", "user"):
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key]
            subprocess.run(command, check=True)
        (directory / "sshd_config").write_text(
            f"HostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
            "StrictModes no\nPidFile none\nPasswordAuthentication no\n"
        )
        text = (PROJECT / "cluster-ssh.yaml").read_text()
        text = text.replace("/shared/limbwise", f"{directory}/shared")
        text = text.replace("--head ", "--head --num-cpus=0 ")
        text = text.replace("ray start --address", "ray start --num-cpus=1 --address")
        config = yaml.safe_load(text)
        config["provider"] |= {"head_ip": HEAD, "worker_ips": WORKERS}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{directory}/user"}
        self.file.write_text(yaml.safe_dump(config))
        (directory / "laptop").mkdir()
        self.head_sshd = self.start_sshd(self.head)
        self.start_on_client(*RAY, "up", "--yes", self.file).wait_for_exit()

    def start_sshd(self, machine):
        config = self._processes.directory / "sshd_config"
        sshd = machine.start(shutil.which("sshd"), "-D", "-e", "-f", config)
        sshd.wait_until(lambda: is_listening(22, machine.address))
        return sshd

    def start_on_client(self, *command, cwd=PROJECT):
        client_home = self._processes.directory / "laptop"
        environment = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), client_home)
        return self._processes.start(*command, cwd=cwd, RAY_AUTH_MODE="token", **environment)

    def submit(self, *arguments, **options):
        return self.start_on_client(*LIMBWISE, "submit", self.file, "--", *arguments, **options)

    def get_finished_run(self, name):
        with TrackingStore(self.head.home / "runs").open_client() as client:
            run = client.get_run(str(client.get_model_version(name, "1").run_id))
        assert run.info.status == "FINISHED"
        assert run.data.tags["storage"] == str(self._processes.directory / "shared")
        return run


@pytest.fixture(scope="module")
def cluster(processes, bridge):
    """The workers' machines accept connections only after a training has started to wait."""
    cluster = SshCluster(processes)
    training = cluster.submit("train", "demo-idpr", *TINY, "name=first")
    training.wait_until(
        lambda: f"Waiting for 3 nodes, of which 1 joined: {HEAD}" in training.output
    )
    for machine in cluster.workers:
        cluster.start_sshd(machine)
    training.wait_for_exit()
    return cluster


def test_a_training_uses_both_workers_that_join_late(cluster):
    assert cluster.get_finished_run("first").data.tags["ran_on.workers"] == ", ".join(WORKERS)


def test_doctor_reduces_over_the_real_interfaces(cluster):
    checks = cluster.submit("doctor", "--json").read_result()["checks"]
    assert [check["node"] for check in checks if check["name"] == "all-reduce"] == ADDRESSES


def test_ray_submit(cluster):
    arguments = ["scripts/job.py", "--", "train", "demo-idpr", *RECIPE, "name=submitted"]
    cluster.start_on_client(*RAY, "submit", cluster.file, *arguments).wait_for_exit()
    cluster.get_finished_run("submitted")


def test_ray_job_submit_keeps_its_results_out_of_the_temporary_copy(cluster):
    tunnel = cluster.start_on_client(*RAY, "dashboard", cluster.file)
    tunnel.wait_until(lambda: is_listening(8265))
    arguments = ["python", "-m", "limbwise", "train", "demo-idpr", *RECIPE, "name=job"]
    options = ["--address=http://127.0.0.1:8265", "--working-dir=."]
    cluster.start_on_client(*RAY, "job", "submit", *options, "--", *arguments).wait_for_exit()
    tunnel.kill()
    cluster.get_finished_run("job")


def test_limbwise_submit_uploads_a_recipe_file_and_survives_a_lost_connection(cluster, tmp_path):
    (tmp_path / "base.yaml").write_text("extends: demo-idpr\nseed: 2\n")
    (tmp_path / "my recipe.yaml").write_text("extends: base.yaml\n")
    text = """a b; '$HOME' "`id`" !x"""
    arguments = ["train", "my recipe.yaml", *RECIPE, f"data.root={text}", "--json"]
    submission = cluster.submit(*arguments, cwd=tmp_path)
    submission.wait_until(lambda: "Starting Limbwise" in submission.output)
    sessions = cluster.head_sshd.list_descendants("sshd: root")
    assert sessions
    for session in sessions:
        session.kill()
    result = submission.read_result()
    assert "The connection was lost" in submission.output
    run = cluster.get_finished_run("my-recipe")
    assert result["run_id"] == run.info.run_id
    assert (run.data.params["seed"], run.data.params["data.root"]) == ("2", text)


def test_a_failed_job_is_reported_as_failed(cluster):
    output = cluster.submit("train", "demo-idpr", "sed=1").wait_for_exit(1).output
    assert "Did you mean seed?" in output
    assert "The job failed" in output


def test_an_interrupt_stops_the_job(cluster):
    submission = cluster.submit("train", "demo-idpr", *RECIPE, "training.steps=100000")
    submission.wait_until(lambda: "Starting Limbwise" in submission.output)
    job_id = re.search(r"Following job ([\w-]+)", submission.output)[1]
    os.killpg(submission.popen.pid, signal.SIGINT)
    submission.wait_for_exit(130)
    follower = cluster.start_on_client(*LIMBWISE, "submit", cluster.file, "--job-id", job_id)
    assert f"Job {job_id} ended: STOPPED" in follower.wait_for_exit(1).output


def test_the_aws_files_mlflow_server_is_reachable_by_workers_and_by_port_forwarding(cluster):
    config = yaml.safe_load((PROJECT / "cluster.yaml").read_text())
    setup = [*config["head_setup_commands"], ". ~/limbwise.env", "export BUCKET=~/bucket"]
    command = " && ".join([*setup, f"({config['head_start_ray_commands'][0]})"])
    cluster.head.start("bash", "-c", command, MLFLOW_MODEL_CATALOG_URI="").wait_for_exit()
    tunnel = cluster.start_on_client(*RAY, "exec", "--port-forward=5000", cluster.file, "sleep 99")
    tunnel.wait_until(lambda: is_listening(5000) and is_listening(5000, HEAD))
    with requests.Session() as session:
        session.trust_env = False
        for host in ("localhost", HEAD):
            url = f"http://{host}:5000/api/2.0/mlflow/experiments/get?experiment_id=0"
            assert session.get(url, timeout=60).json()["experiment"]["name"] == "Default"
