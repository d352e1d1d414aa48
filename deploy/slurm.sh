#!/usr/bin/env bash
# Runs one Limbwise command on every node of a Slurm allocation. With its environment activated:
#   sbatch --nodes=2 --gpus-per-node=4 deploy/slurm.sh train idpr-lsp data.root=/shared/data
# The environment, the data and the working directory must be on a file system that every node
# mounts. See docs/clusters.md.
#SBATCH --job-name=limbwise
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

# This script runs on the first node. Set HEAD_IP if the others cannot reach its first address.
head_ip="${HEAD_IP:-$(hostname --all-ip-addresses | cut --delimiter=' ' --fields=1)}"
port=$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex(32))')"
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS="$head_ip:$port" RAY_worker_niceness=0
export RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID"  # The paths of Ray's sockets have a length limit.
export LIMBWISE_START_TIMEOUT="${LIMBWISE_START_TIMEOUT:-600}"
unset OMP_NUM_THREADS

# `ray start`, without its requests to cloud-metadata addresses.
start_ray=(python -m limbwise.cluster.launching start --block)
start_ray+=(--min-worker-port=0 --max-worker-port=0)
trap 'jobs -pr | xargs --no-run-if-empty kill; wait' EXIT

"${start_ray[@]}" --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false >&2 &
until (: < "/dev/tcp/$head_ip/$port") 2> /dev/null; do
    if [[ -z "$(jobs -pr)" ]] || ((SECONDS > LIMBWISE_START_TIMEOUT)); then
        echo "Ray's head did not start at $RAY_ADDRESS." >&2
        exit 1
    fi
    sleep 1
done

if ((SLURM_JOB_NUM_NODES > 1)); then
    worker_count=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$worker_count" --ntasks="$worker_count" --exclude="$SLURMD_NODENAME" \
        --cpu-bind=none "${start_ray[@]}" --address="$RAY_ADDRESS" >&2 &
fi

# It waits until all SLURM_JOB_NUM_NODES nodes have joined.
python -m limbwise "$@"
