#!/usr/bin/env bash
# Every GPU test and benchmark. It needs neither Ray nor MLflow, and no install of Limbwise itself.
# With LIMBWISE_DATA it uses real images, and adds the accuracy benchmark `race`.
set -euo pipefail
cd "$(dirname "$0")/.."
python="${PYTHON:-python}"

"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "There is no GPU.")'
"$python" -m pytest tests/gpu --numprocesses=4
for name in messages predict rcnn feeding; do
    echo "$name"
    "$python" -m benchmarks "$name" --json
done
if [[ -n "${LIMBWISE_DATA:-}" ]]; then
    echo race
    "$python" -m benchmarks race "$LIMBWISE_DATA" --json
fi
