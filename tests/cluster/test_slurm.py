"""deploy/slurm.sh under a real Slurm, on two machines with their own network namespaces."""

import json
import os
import sys
from pathlib import Path

import pytest

from limbwise.experiments.store import TrackingStore
from tests.cluster.machines import Machine
from tests.cluster.processes import is_listening
from tests.helpers import TINY

SCRIPT = Path(__file__).parents[2] / "deploy/slurm.sh"
ADDRESSES = {"node1": "10.99.0.21", "node2": "10.99.0.22"}
CONFIG = """\
ClusterName=test
SlurmctldHost=node1({node1})
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
SlurmUser=root
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr={node1} CPUs=1
NodeName=node2 NodeAddr={node2} CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def submit_batch(processes, bridge):
    directory = processes.directory
    config_path = directory / "slurm.conf"
    config_path.write_text(CONFIG.format(directory=directory, **ADDRESSES))
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (directory / "munge.key").write_bytes(os.urandom(64))
    options = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    munge = processes.start(
        "munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *options
    )
    munge.wait_until((directory / "munge.socket").exists)
    machines = [Machine(processes, *entry) for entry in ADDRESSES.items()]
    controller = machines[0].start("slurmctld", "-D", SLURM_CONF=config_path)
    controller.wait_until(lambda: is_listening(6817, machines[0].address))
    for machine in machines:
        daemon = machine.start("slurmd", "-D", SLURM_CONF=config_path)
        daemon.wait_until(lambda machine=machine: is_listening(6818, machine.address))

    def submit(*arguments, expected_status=0):
        """Returns the job's stdout and stderr."""
        paths = [directory / "job.out", directory / "job.err"]
        job = machines[0].start(
            *("sbatch", "--wait", "--nodes=2", f"--output={paths[0]}", f"--error={paths[1]}"),
            *arguments,
            SLURM_CONF=config_path,
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            LIMBWISE_HOME=directory / "runs",
            RAY_OVERRIDE_RESOURCES='{"CPU": 1}',
        )
        assert job.popen.wait(600) == expected_status, job.output + paths[1].read_text()
        return [path.read_text() for path in paths]

    return submit


def test_a_training_uses_both_nodes(submit_batch, processes):
    stdout, _ = submit_batch(SCRIPT, "train", "demo-idpr", *TINY, "--json")
    with TrackingStore(processes.directory / "runs").open_client() as client:
        run = client.get_run(json.loads(stdout)["run_id"])
    assert run.data.tags["ran_on.workers"] == ", ".join(ADDRESSES.values())


def test_a_command_without_ray_does_not_fall_back_to_one_node(submit_batch):
    _, stderr = submit_batch("--wrap=limbwise train demo-idpr data.scenes=50", expected_status=1)
    assert "SLURM_JOB_NUM_NODES is 2, but RAY_ADDRESS is not set" in stderr
