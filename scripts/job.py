"""The `limbwise` command for `ray submit`: ray submit cluster.yaml scripts/job.py -- train ..."""

import os

from limbwise.cli.main import main

os.environ.setdefault("RAY_ADDRESS", "auto")
main()
