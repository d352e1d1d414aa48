import shutil
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.cluster.machines import open_bridge
from tests.cluster.processes import ProcessManager


@pytest.fixture(scope="session", autouse=True)
def require_private_namespaces():
    """These tests start clusters and kill processes, so they refuse to run anywhere else."""
    has_private_pid_namespace = any(
        "pytest tests/cluster" in part for part in psutil.Process(1).cmdline()
    )
    if not has_private_pid_namespace or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Run these with scripts/test_cluster.sh.", returncode=2)


@pytest.fixture(scope="module")
def processes():
    # A short path, because the paths of Ray's sockets start with it.
    directory = Path(tempfile.mkdtemp(prefix="lw"))
    manager = ProcessManager(directory)
    yield manager
    manager.close()
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(scope="module")
def bridge():
    with open_bridge():
        yield
