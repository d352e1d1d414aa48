# A cluster of your own machines, on a network that you trust. Replace the values marked EDIT,
# then, in this directory:
#   ray up cluster-ssh.yaml
#   limbwise submit cluster-ssh.yaml -- train idpr-lsp data.root=/shared/data
# `ray up` ends any other Ray that this user runs on these machines. See docs/clusters.md.
cluster_name: limbwise-ssh
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10  # EDIT
  worker_ips: [192.0.2.11, 192.0.2.12]  # EDIT

auth:
  ssh_user: EDIT
  # Ray copies this key to the head, so make one for this cluster alone.
  ssh_private_key: ~/.ssh/limbwise

file_mounts:
  ~/limbwise-source: .
rsync_exclude: [.git]
rsync_filter: [.gitignore]

setup_commands:
  # EDIT: a directory that every machine mounts, or an s3:// URI.
  - echo 'export LIMBWISE_STORAGE=/shared/limbwise' > ~/limbwise.env
  - >-
    echo 'export PATH=~/limbwise-venv/bin:$PATH RAY_ADDRESS=auto RAY_USAGE_STATS_ENABLED=0
    RAY_USAGE_STATS_REPORT_URL=disabled:// RAY_worker_niceness=0' >> ~/limbwise.env
  - grep -q limbwise.env ~/.bashrc || echo '. ~/limbwise.env' >> ~/.bashrc
  # Ray needs the same Python on every machine, down to the patch. uv finds or downloads it.
  - >-
    cmp -s ~/limbwise-source/pyproject.toml ~/limbwise-venv/installed ||
    (python3 -m venv --clear ~/limbwise-uv && ~/limbwise-uv/bin/python -m pip install uv &&
    ~/limbwise-uv/bin/uv venv --clear --seed --python 3.14.8 ~/limbwise-venv &&
    ~/limbwise-uv/bin/uv pip install --python ~/limbwise-venv --editable ~/limbwise-source &&
    cp ~/limbwise-source/pyproject.toml ~/limbwise-venv/installed)

head_start_ray_commands:
  - ray stop
  # The launcher sets OMP_NUM_THREADS=1, which every worker would inherit.
  # Autoscaler v2 counts the head as a worker, and would leave the last machine unused.
  - >-
    unset OMP_NUM_THREADS; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - unset OMP_NUM_THREADS; ray start --address=$RAY_HEAD_IP:6379
