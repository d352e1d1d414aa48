#!/usr/bin/env bash
# Run tests/cluster, with any pytest options, where it can reach no network and no other process.
set -euo pipefail
cd "$(dirname "$0")/.."
exec unshare --net --pid --mount-proc --fork --kill-child bash -c \
    'ip link set lo up && .venv/bin/python -m pytest tests/cluster "$@"; exit $?' - "$@"
