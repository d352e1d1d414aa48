"""The AWS file against moto, and the KubeRay file's pods against Kubernetes' schema."""

import json
from fnmatch import fnmatch
from pathlib import Path

import boto3
import kubernetes_validate
import pytest
import yaml
from moto import mock_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

PROJECT = Path(__file__).parents[2]
REGION = "us-west-2"


def create_instance_profile(role):
    """Returns the role's ARN, and its policy."""
    iam = boto3.client("iam")
    name = f"limbwise-{role}"
    policy = (PROJECT / f"deploy/aws-{role}-policy.json").read_text()
    arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    iam.put_role_policy(RoleName=name, PolicyName=name, PolicyDocument=policy)
    iam.create_instance_profile(InstanceProfileName=name)
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    return arn, json.loads(policy)


@mock_aws
def test_rays_bootstrap_accepts_the_aws_file_and_launches_its_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes a new SSH key there.
    monkeypatch.chdir(PROJECT)
    (_, head_policy), (worker_role, _) = map(create_instance_profile, ("head", "worker"))
    ec2 = boto3.client("ec2", REGION)
    group = ec2.create_security_group(GroupName="limbwise", Description="limbwise")["GroupId"]
    image = ec2.describe_images()["Images"][0]["ImageId"]
    text = (PROJECT / "cluster.yaml").read_text()
    config = prepare_config(
        yaml.safe_load(text.replace("ami-EDIT", image).replace("sg-EDIT", group))
    )
    config = AWSNodeProvider.fillout_available_node_types_resources(config)
    validate_config(config)
    config = AWSNodeProvider.bootstrap_config(config)

    node_types = config["available_node_types"]
    assert [node_types[name]["resources"]["CPU"] for name in ("head", "gpu")] == [0, 8]
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for name, node_type in node_types.items():
        tags = {"ray-node-type": name, "ray-launch-config": name}
        provider.create_node(node_type["node_config"], tags, 1)
    instances = [entry["Instances"][0] for entry in ec2.describe_instances()["Reservations"]]
    assert [
        (each["ImageId"], each["IamInstanceProfile"]["Arn"].rpartition("/")[2])
        for each in instances
    ] == [(image, "limbwise-head"), (image, "limbwise-worker")]
    # Moto does not enforce this permission.
    (statement,) = [s for s in head_policy["Statement"] if s["Action"] == "iam:PassRole"]
    assert fnmatch(worker_role, statement["Resource"])


def test_the_ray_jobs_pods_are_valid_and_its_node_count_is_right():
    cluster = yaml.safe_load((PROJECT / "deploy/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    for group in groups:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]}
        version = kubernetes_validate.utils.latest_version()
        kubernetes_validate.validate(pod, version, strict=True)
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(
                pod | {"spec": pod["spec"] | {"x": 1}}, version, strict=True
            )
        (container,) = pod["spec"]["containers"]
        variables = {entry["name"]: entry["value"] for entry in container["env"]}
        assert int(variables["LIMBWISE_NODES"]) == sum(each.get("replicas", 1) for each in groups)
    assert f"=={cluster['rayVersion']}" in (PROJECT / "pyproject.toml").read_text()
