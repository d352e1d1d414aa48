"""Four Ray nodes whose only common resources are an S3 server and an MLflow server.

Each node mounts a separate directory at one path, for its home, temporary files and data.
"""

import json
import secrets
import shutil
import sys
import time

import pytest
from pyarrow.fs import FileSelector, FileSystem

import limbwise
from limbwise.data.synthetic.scenes import write_scenes
from limbwise.experiments.store import TrackingStore
from tests.cluster.machines import run_ip
from tests.cluster.processes import LIMBWISE, is_listening, read_weights, wait_until_exited
from tests.helpers import TINY, TINY_RCNN

GPUS = {"127.0.0.2": 0, "127.0.0.3": 2, "127.0.0.4": 1, "127.0.0.5": 1}
HEAD, *WORKERS = GPUS
SECRET = secrets.token_hex(12)
PASSWORD = secrets.token_hex(12)
S3_HOST = "127.0.0.9"
S3 = f"s3://user:{SECRET}@bucket/%s?endpoint_override={S3_HOST}:9000&scheme=http&region=us-east-1"
TRACKING = f"http://user:{PASSWORD}@127.0.0.1:5056"


class Cluster:
    def __init__(self, processes):
        self.processes = processes
        self.disk = processes.directory / "disk"
        self.nodes = {}
        self.disk.mkdir()
        self._token = secrets.token_hex(32)
        for address, gpus in GPUS.items():
            node_directory = processes.directory / address
            write_scenes(
                node_directory / "data/lsp", node_directory / "data/negatives", 100, seed=1
            )
            # Without this file, Ray would query cloud-metadata addresses for the cloud provider.
            (node_directory / "ray_bootstrap_config.yaml").write_text("{}")
            role = ["--head", "--port=6400", "--include-dashboard=false"]
            self.nodes[address] = node = self.start_on_node(
                address,
                *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block"),
                *(role if address == HEAD else [f"--address={HEAD}:6400"]),
                *(f"--node-ip-address={address}", f"--num-cpus={gpus}", f"--num-gpus={gpus}"),
                *("--object-store-memory=200000000", "--dashboard-agent-listen-port=0"),
                *("--min-worker-port=0", "--max-worker-port=0"),
            )
            node.wait_until(lambda node=node: "Ray runtime started" in node.output)

    def start_on_node(self, address, *command, **environment):
        node_directory = self.processes.directory / address
        mount = f'mount --bind {node_directory} {self.disk} && cd {self.disk} && exec "$@"'
        return self.processes.start(
            *("unshare", "--mount", "sh", "-c", mount, "-", *command),
            **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), self.disk),
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=self._token,
            GLOO_SOCKET_IFNAME="lo",
            PYTHONUNBUFFERED=1,
            **environment,
        )

    def start_limbwise(self, *arguments, storage="stages"):
        return self.start_on_node(
            *(HEAD, *LIMBWISE, *arguments, "--json"),
            RAY_ADDRESS=f"{HEAD}:6400",
            MLFLOW_TRACKING_URI=TRACKING,
            LIMBWISE_STORAGE=storage and S3 % storage,
        )

    def start_idpr(self, *overrides, command="train", **options):
        data = ["data.scenes=null", f"data.root={self.disk}/data", "svm.views=40"]
        return self.start_limbwise(command, "demo-idpr", *TINY, *data, *overrides, **options)


@pytest.fixture(scope="module")
def cluster(processes):
    processes.start(sys.executable, "-m", "moto.server", "-H", S3_HOST, "-p", "9000").wait_until(
        lambda: is_listening(9000, S3_HOST)
    )
    FileSystem.from_uri(S3 % "" + "&allow_bucket_creation=true")[0].create_dir("bucket")
    processes.start_mlflow_server(5056)
    return Cluster(processes)


@pytest.fixture(autouse=True)
def tracking_server(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", TRACKING)


def get_tags(result, tmp_path):
    with TrackingStore(tmp_path).open_client() as client:
        return client.get_run(result["run_id"]).data.tags


def test_the_preflight_names_each_nodes_problems(cluster, tmp_path):
    image_path = cluster.processes.directory / WORKERS[1] / "data/lsp/images/im0003.jpg"
    shutil.move(image_path, tmp_path / "image")
    output = cluster.start_idpr(storage="").wait_for_exit(1).output
    shutil.move(tmp_path / "image", image_path)
    assert f"Node {WORKERS[1]}: 1 of the data's files are missing" in output
    assert [f"Node {address}: it cannot access" in output for address in GPUS] == [
        False,
        *[True] * 3,
    ]
    assert (
        "resources.workers is 5"
        in cluster.start_idpr("resources.workers=5").wait_for_exit(1).output
    )
    with TrackingStore(tmp_path).open_client() as client:
        assert client.get_experiment_by_name("limbwise") is None


@pytest.mark.parametrize("method", ["idpr", "rcnn"])
def test_a_pipeline_uses_every_gpu_of_every_node(cluster, method, tmp_path):
    if method == "idpr":
        result = cluster.start_idpr().read_result()
    else:
        result = cluster.start_limbwise(
            "train", "demo-rcnn", *TINY_RCNN, "data.scenes=120"
        ).read_result()
    expected_placements = ", ".join(
        f"{node} GPU {gpu}" for node in GPUS for gpu in range(GPUS[node])
    )
    tags = get_tags(result, tmp_path)
    assert tags["ran_on.workers"] == tags["ran_on.actors"] == expected_placements
    assert limbwise.load(result["model"], home=tmp_path).description.method == method
    assert not list(cluster.processes.directory.glob("127.*/limbwise-*"))


def test_two_trials_concurrently_reuse_one_trunk(cluster):
    search = [
        "search.space.types=[2, 3]",
        "refit={trunk_types: 3, views: 100}",
        "resources.workers=2",
    ]
    result = cluster.start_idpr(*search, command="sweep", storage="sweep").read_result()
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 2
    stages = [
        entry.base_name.rpartition("-")[0] for entry in list_objects("sweep", recursive=False)
    ]
    assert (stages.count("network"), stages.count("type-heads")) == (1, 2)


def list_objects(storage, recursive=True):
    filesystem, root = FileSystem.from_uri(S3 % storage)
    return filesystem.get_file_info(FileSelector(root, True, recursive))


LONGER_RECIPE = ["training.steps=200", "resources.workers=2", "resources.checkpoint_seconds=1"]


def start_until_checkpoint(cluster, storage):
    run = cluster.start_idpr(*LONGER_RECIPE, storage=storage)
    run.wait_until(
        lambda: any(entry.base_name == "checkpoint.pt" for entry in list_objects(storage)),
        poll_interval=0.3,
    )
    return run


def read_run_weights(cluster, result):
    return read_weights(
        cluster.processes.directory / HEAD / f"runs/outputs/{result['run_id']}/model"
    )


@pytest.fixture(scope="module")
def expected_weights(cluster):
    result = cluster.start_idpr(*LONGER_RECIPE, storage="reference").read_result()
    return read_run_weights(cluster, result)


def test_the_storage_is_unavailable_for_a_minute(cluster, expected_weights):
    run = start_until_checkpoint(cluster, "outage")
    run_ip(f"route add unreachable {S3_HOST} table local")
    time.sleep(60)
    run_ip(f"route delete unreachable {S3_HOST} table local")
    assert read_run_weights(cluster, run.read_result()) == expected_weights


def test_no_worker_outlives_a_killed_command(cluster):
    run = start_until_checkpoint(cluster, "killed")
    titles = ("ray::RayTrainWorker", "ray::TrainController", "ray::PlacementGroup", "ray::_Queue")
    workers = [
        process
        for node in cluster.nodes.values()
        for title in titles
        for process in node.list_descendants(title)
    ]
    assert len(workers) >= 4  # Two workers, the controller and the queue.
    run.popen.kill()
    wait_until_exited(workers)


def test_doctor_names_each_nodes_problems_and_their_fixes(cluster):
    doctor = cluster.start_limbwise("doctor", storage="")
    checks = json.loads(doctor.wait_for_exit(1).stdout_path.read_text())["checks"]
    failures = {(c["node"], c["name"]): c["detail"] for c in checks if not c["passed"]}
    gpus = [f"{node} GPU {gpu}" for node in GPUS for gpu in range(GPUS[node])]
    assert failures.keys() == {(gpu, name) for gpu in gpus for name in ("devices", "storage")}
    assert "Install an NVIDIA driver" in failures[gpus[0], "devices"]
    assert "Set --storage" in failures[gpus[0], "storage"]
    assert [c["detail"] for c in checks if c["name"] == "all-reduce"] == [
        "Gloo over 5 processes"
    ] * 5


def test_a_node_is_lost_in_training(cluster, expected_weights, tmp_path):
    run = start_until_checkpoint(cluster, "interrupted")
    lost_address = next(
        address
        for address, node in cluster.nodes.items()
        if node.list_descendants("ray::RayTrainWorker")
    )
    cluster.nodes[lost_address].kill()
    result = run.read_result()
    assert "A training worker failed" in run.output
    assert lost_address not in get_tags(result, tmp_path)["ran_on.actors"]
    assert read_run_weights(cluster, result) == expected_weights


def test_no_credential_reached_a_log_or_the_tracking_store(cluster):
    files = [path for path in cluster.processes.directory.rglob("*") if path.is_file()]
    assert {"server.db", "raylet.out", "recipe.yaml"} <= {path.name for path in files}
    assert [
        path
        for path in files
        for secret in (SECRET, PASSWORD)
        if secret.encode() in path.read_bytes()
    ] == []
