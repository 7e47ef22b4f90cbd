"""The kernels' machine code: cached, and right for each kind of processor."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from asktwice.exact.compiled import kernels
from asktwice.exact.processor import target

SEARCH = (
    "import sys, asktwice\n"
    "print(asktwice.exact_search([[0.0], [1.0]], [[0.9]], 1).ids, 'numba' in sys.modules, 'scipy' in sys.modules)"
)
AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512vl,+avx512bw"
HERE = set(target()[1].split(","))
# The other tests cover this processor's best. With no features there is no sieve, as on ARM.
LESSER = [features for features in (AVX2, f"{AVX2},+avxvnni", AVX512) if set(features.split(",")) <= HERE]


def search(cache, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), **variables}
    done = subprocess.run([sys.executable, "-c", SEARCH], env=environment, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


def test_a_second_process_needs_no_compiler_unless_the_cache_is_damaged(tmp_path):
    assert search(tmp_path).startswith("[[1]] True")
    assert search(tmp_path) == "[[1]] False False"
    damaged = min(tmp_path.rglob("*.o"))
    damaged.write_bytes(damaged.read_bytes()[:-40])
    assert search(tmp_path).startswith("[[1]] True")
    assert search(tmp_path) == "[[1]] False False"


def test_it_works_where_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "file").touch()  # root can write anywhere but beneath a file
    assert search(tmp_path / "file" / "cache").startswith("[[1]] True")


def test_settings_for_debugging_the_users_own_kernels_leave_ours_alone(tmp_path):
    assert search(tmp_path, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1").startswith("[[1]] True")


@pytest.mark.parametrize("features", ["", *LESSER], ids=lambda features: features.rpartition("+")[2] or "plain")
def test_the_oracle_is_exact_on_a_lesser_processor(features, tmp_path):
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    folder = Path(__file__).parent
    chosen = "naive or another_scale or rounding or saturate" if features else "not memory"
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", chosen]
    files = [folder / "test_oracle.py", folder / "test_sieve.py"]
    done = subprocess.run([*command, *files], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_every_float16_widens_as_numpy_has_it():
    halves, singles = np.arange(2**16, dtype=np.uint16), np.empty(2**16, np.float32)
    kernels.widen_halves(halves, singles)
    wanted = halves.view(np.float16).astype(np.float32)
    np.testing.assert_array_equal(singles, wanted)
    np.testing.assert_array_equal(np.signbit(singles), np.signbit(wanted))


def test_a_kernel_refuses_an_array_that_it_would_misread():
    with pytest.raises(ValueError, match="C-ordered"):
        kernels.widen_halves(np.zeros(8, np.uint16)[::2], np.empty(4, np.float32))
