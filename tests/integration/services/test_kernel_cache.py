"""Numba's on-disk cache, across processes."""

import os
import subprocess
import sys

from limbwise.runtime.storage import write_file

KERNEL_MODULES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "inlined": (
        "import numba\n"
        "from .constants import FACTOR\n"
        "scale = numba.njit(inline='always')(lambda value: FACTOR * value)\n"
    ),
    "outer": (
        "from limbwise.runtime.simd import compile_kernel\n"
        "from example.inlined import scale\n"
        "@compile_kernel\n"
        "def compute(value):\n"
        "    return scale(value) + 1\n"
    ),
}
KERNEL_PROGRAM = """
import os, pathlib, limbwise.runtime.simd, numba
numba.njit(lambda: 0)()  # Initializes the compiler once for all forks.

def run_kernel():
    if not os.fork():
        from example.outer import compute
        print(compute(10), "cached" if compute.stats.cache_hits else "compiled", flush=True)
        os._exit(0)
    os.wait()

run_kernel()
run_kernel()
pathlib.Path("example/constants.py").write_text("FACTOR = 3")
run_kernel()
for pattern in ("*.nbc", "*.nbi"):
    for path in pathlib.Path("numba").rglob(pattern):
        os.truncate(path, path.stat().st_size // 2)
    run_kernel()
run_kernel()
"""


def test_a_kernel_is_recompiled_when_an_inlined_module_or_its_cache_changes(tmp_path):
    for name, source in KERNEL_MODULES.items():
        write_file(tmp_path / f"example/{name}.py", source.encode())
    process = subprocess.run(
        [sys.executable, "-B", "-c", KERNEL_PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")},
        capture_output=True,
        text=True,
        check=True,
    )
    expected = ["21 compiled", "21 cached", *["31 compiled"] * 3, "31 cached"]
    assert process.stdout.splitlines() == expected, process.stderr
