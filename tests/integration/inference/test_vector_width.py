"""The message kernel at the SIMD width that this machine does not use."""

import os
import subprocess
import sys

import pytest

from limbwise.runtime.simd import LANES

PROGRAM = f"""
from limbwise.runtime import simd

simd.LANES = {24 - LANES}
assert simd._VECTOR_TYPE.count != simd.LANES
simd._VECTOR_TYPE = simd.ir.VectorType(simd.ir.FloatType(), simd.LANES)

from tests.unit.models.tree.test_model import test_pruning_changes_no_score

for texture in ("noise", "spike", "ramp"):
    test_pruning_changes_no_score(texture, 0.1)
"""


@pytest.mark.slow
def test_messages_are_exact_with_the_other_vector_width(tmp_path):
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
    assert list(tmp_path.rglob("messages.add_message*.nbc")), "the kernel was not cached on disk"
