# An autoscaling GPU cluster on AWS. Replace the values marked EDIT, then, in this directory:
#   ray up cluster.yaml
#   limbwise submit cluster.yaml -- train idpr-lsp data.root=~/data
# docs/clusters.md explains them. Ray's bootstrap accepts this file against a mock of AWS, but it
# has not been launched.
cluster_name: limbwise
auth_mode: token
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # `ray down` stops the head rather than deleting it: its disk holds the MLflow database.
  cache_stopped_nodes: true

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs drivers and MLflow, and takes no workers.
    node_config:
      InstanceType: m6i.2xlarge
      # EDIT: the region's Deep Learning Base OSS Nvidia Driver AMI for Ubuntu 24.04, with driver
      # 580 or later. Ray's default image is too old for the wheels of Python 3.14.
      ImageId: &image ami-EDIT
      # EDIT: a group that admits its own members, and port 22 from your address alone.
      # Without one, Ray creates a group that allows SSH from any address.
      SecurityGroupIds: &security_groups [sg-EDIT]
      # EDIT: a profile whose role has the policy deploy/aws-head-policy.json. Ray's default role
      # may not pass a role on, so it could start no worker.
      IamInstanceProfile: {Name: limbwise-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      SecurityGroupIds: *security_groups
      BlockDeviceMappings: *disk
      # EDIT: a profile whose role has the policy deploy/aws-worker-policy.json.
      IamInstanceProfile: {Name: limbwise-worker}
      InstanceMarketOptions: {MarketType: spot}  # Remove this line for on-demand instances.

file_mounts:
  ~/limbwise-source: .
rsync_exclude: [.git]
rsync_filter: [.gitignore]

setup_commands:
  # EDIT: the bucket. Its data/ is copied to each node, and it holds stages and artifacts.
  - echo 'export BUCKET=s3://EDIT' > ~/limbwise.env
  - >-
    echo 'export PATH=~/limbwise-venv/bin:$PATH RAY_ADDRESS=auto RAY_USAGE_STATS_ENABLED=0
    RAY_USAGE_STATS_REPORT_URL=disabled:// MLFLOW_DISABLE_TELEMETRY=true RAY_worker_niceness=0
    LIMBWISE_STORAGE=$BUCKET/stages' >> ~/limbwise.env
  - grep -q limbwise.env ~/.bashrc || echo '. ~/limbwise.env' >> ~/.bashrc
  # Ray needs the same Python on every node, down to the patch. uv downloads it.
  - >-
    ~/limbwise-venv/bin/python --version 2> /dev/null | grep -qxF 'Python 3.14.8' ||
    (python3 -m pip install --upgrade --target ~/limbwise-uv uv &&
    ~/limbwise-uv/bin/uv venv --clear --seed --python 3.14.8 ~/limbwise-venv)
  - ~/limbwise-uv/bin/uv pip install --python ~/limbwise-venv --editable ~/limbwise-source boto3
  - aws s3 sync $BUCKET/data ~/data

head_setup_commands:
  - echo 'export HEAD_IP=$(hostname -I | cut -d" " -f1)' >> ~/limbwise.env
  - echo 'export MLFLOW_TRACKING_URI=http://$HEAD_IP:5000' >> ~/limbwise.env

head_start_ray_commands:
  # Under gunicorn, MLflow does not serve its Assistant, which runs shell commands.
  # The workers use the head's address, and `ray attach --port-forward 5000` uses loopback.
  - >-
    curl -sf $MLFLOW_TRACKING_URI/health ||
    (MLFLOW_ENABLE_AI_GATEWAY=false MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid mlflow server --host $HEAD_IP --port 5000 --backend-store-uri sqlite:///$HOME/mlflow.db
    "--gunicorn-opts=--threads=8 --timeout=300 --no-control-socket --bind=127.0.0.1:5000"
    --artifacts-destination $BUCKET/artifacts < /dev/null > ~/mlflow.log 2>&1 & sleep 20)
  - ray stop
  # The launcher sets OMP_NUM_THREADS=1, which every worker would inherit.
  - >-
    unset OMP_NUM_THREADS; ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - unset OMP_NUM_THREADS; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
