"""The kernels' machine code: made apart, cached, dispensable, and right for each kind of processor."""

import os
import signal
import subprocess
import sys
import threading
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pytest

from asktwice.exact import child
from asktwice.exact.compiled import kernels
from asktwice.exact.processor import target

SEARCH = "import asktwice; print(asktwice.exact_search([[0.0], [1.0]], [[0.9]], 1).ids)"
# Then prints how many children were started, and the slow imports that were made.
WATCHED = """
import sys
children = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and children.append(event))
{}
print(len(children), *sorted({{"numba", "scipy"}} & set(sys.modules)))
"""
COLD, WARM = "[[1]] 1", "[[1]] 0"
WIDEN = "widen_halves", (("H", 1), ("f", 1))
# Between them these call every kernel. Prints a digest of the ids and of the distances' bits.
EVERY_KERNEL = """
import hashlib, numpy as np, scipy.sparse, asktwice
random, digest = np.random.default_rng(0), hashlib.sha256()
rows = random.normal(size=(3000, 37)).astype(np.float32)
few, half = random.random((2, 700, 3000)) < [[[0.0005]], [[0.5]]]
sparse = scipy.sparse.csr_array(rows * (rows > 1))
for base, metric, mask in [
    (rows, "l2", None), (rows, "ip", half), (rows, "l1", None), (rows, "l2", few), (rows.astype("f2"), "cosine", None),
    (rows > 0, "jaccard", None), (sparse, "l2", None),
]:
    found = asktwice.exact_search(base, base[:700], 10, metric, mask=mask)
    digest.update(found.ids.tobytes() + found.distances.tobytes())
print(digest.hexdigest())
"""
IN_THE_CHILD = "import sys\nif 'asktwice.exact.compiler' in sys.orig_argv:\n    {}"
# Each is planted as sitecustomize.py, which both processes import.
FAULTS = {
    "no executable": "import sys; sys.executable = None",
    "executable is gone": "import sys; sys.executable += '.gone'",
    "frozen program": "import sys; sys.executable = '/bin/true'",
    "numba drops a private option": "import numba; njit = numba.njit\n"
    "numba.njit = lambda *given, **options: {}['_nrt'] if '_nrt' in options else njit(*given, **options)",
    "numba drops a method": "from numba.core.ccallback import CFunc; del CFunc.inspect_llvm",
    "llvmlite cannot load": "import llvmlite.binding as llvm; del llvm.ExecutionEngine.add_object_file",
    "only the child can load": "import llvmlite.binding as llvm; found = llvm.ObjectFileRef; del llvm.ObjectFileRef\n"
    + IN_THE_CHILD.format("llvm.ObjectFileRef = found"),
    "the child is killed": IN_THE_CHILD.format("import os; os.kill(os.getpid(), 9)"),
    "the child hangs": IN_THE_CHILD.format("import time; time.sleep(600)")
    + "\nfrom asktwice.exact import child; child.PATIENCE_SECONDS = 1",
}
AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512vl,+avx512bw"
HERE = set(target()[1].split(","))
# The other tests cover this processor's best. With no features there is no sieve, as on ARM.
LESSER = [features for features in (AVX2, f"{AVX2},+avxvnni", AVX512) if set(features.split(",")) <= HERE]


def run(code, cache, fault="", **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), **variables}
    if fault:
        (cache / "sitecustomize.py").write_text(fault)
        environment["PYTHONPATH"] = str(cache)
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def search(cache, **options):
    done = run(WATCHED.format(SEARCH), cache, **options)
    return " ".join(done.stdout.split()) + done.stderr


def test_one_child_compiles_and_a_second_process_needs_none_unless_the_cache_is_damaged(tmp_path):
    assert search(tmp_path) == COLD
    assert len(list(tmp_path.rglob("*.o"))) > 1
    assert search(tmp_path) == WARM
    damaged = min(tmp_path.rglob("*.o"))
    damaged.write_bytes(damaged.read_bytes()[:-40])
    assert search(tmp_path) == COLD
    assert search(tmp_path) == WARM


def test_it_works_where_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "file").touch()  # root can write anywhere but beneath a file
    assert search(tmp_path / "file" / "cache") == COLD


def test_settings_for_the_users_own_kernels_neither_reach_ours_nor_change_for_a_moment(tmp_path):
    watching = f"""
import os, sys, threading, llvmlite.binding as llvm
from numba import config
def settings():
    return {{name: value for name, value in vars(config).items() if name.isupper()}}, dict(os.environ)
before, changes = settings(), []
def watch(frame, event, _):
    if event == "return" and "asktwice" in frame.f_code.co_filename and settings() != before:
        changes.append(frame.f_code.co_name)
llvm.set_option = lambda *option: changes.append(option)
sys.addaudithook(lambda event, details: event in ("os.putenv", "os.unsetenv") and changes.append(details))
threading.setprofile(watch)
sys.setprofile(watch)
{SEARCH}
print(config.DISABLE_JIT, config.BOUNDSCHECK, changes[:3])
"""
    done = run(watching, tmp_path, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1")
    assert (done.stdout, done.stderr) == ("[[1]]\n1 1 []\n", "")
    assert list(tmp_path.rglob("*.o"))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_loader_costs_one_warning_and_not_the_answer(fault, tmp_path):
    done = run(WATCHED.format(SEARCH), tmp_path, FAULTS[fault])
    answer, children, *imported = done.stdout.split()
    assert (answer, int(children) <= 1, "numba" in imported) == ("[[1]]", True, True)
    (warning,) = done.stderr.splitlines()
    assert "starts slowly" in warning


def test_plain_numba_gives_the_same_bits_from_every_kernel(tmp_path, capsys):
    exec(EVERY_KERNEL, {})
    unused = "from asktwice.exact import kernels as k; print(*(n for n in k.__all__ if not getattr(k, n).signatures))"
    done = run(EVERY_KERNEL + unused, tmp_path, FAULTS["no executable"], NUMBA_BOUNDSCHECK="1")
    digest, *never_called = done.stdout.split()
    assert digest == capsys.readouterr().out.strip()
    assert set(never_called) <= (set() if "+avx2" in HERE else {"quantise", "scale_terms", "sift"})


def test_plain_numba_is_not_given_instructions_that_it_was_told_to_avoid(tmp_path):
    code = "import numpy, asktwice; rows = numpy.eye(600); print(asktwice.exact_search(rows, rows, 1).ids[-1])"
    assert run(code, tmp_path, FAULTS["no executable"], NUMBA_ENABLE_AVX="0").stdout == "[599]\n"


def test_with_no_compiler_in_either_process_the_error_says_what_to_change(tmp_path):
    assert "NUMBA_DISABLE_JIT is set" in search(tmp_path, fault=FAULTS["no executable"], NUMBA_DISABLE_JIT="1")


def test_a_child_that_has_left_is_replaced():
    code = child.compile_kernel(*WIDEN)
    waiting = child._waiting[os.getpid()]
    waiting.kill()
    waiting.wait()
    assert len(child.compile_kernel(*WIDEN)) == pytest.approx(len(code), abs=64)


def test_an_interrupted_request_does_not_answer_the_next():
    child.compile_kernel(*WIDEN)
    busy = child._waiting[os.getpid()]
    busy.send_signal(signal.SIGSTOP)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
            child.compile_kernel(*WIDEN)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert busy.poll() is not None
    assert not child._waiting


def test_no_import_goes_in_a_circle():
    graph = grimp.build_graph("asktwice", cache_dir=None)  # which counts those in functions and for typing
    modules = {"asktwice.exact", *graph.find_descendants("asktwice.exact")}
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in modules}).prepare()


@pytest.mark.parametrize("features", ["", *LESSER], ids=lambda features: features.rpartition("+")[2] or "plain")
def test_the_oracle_is_exact_on_a_lesser_processor(features, tmp_path):
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    folder = Path(__file__).parent
    chosen = "naive or another_scale or rounding or saturate" if features else "not memory"
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", chosen]
    files = [folder / f"test_{name}.py" for name in ("oracle", "sieve", "search", "parts")]
    done = subprocess.run([*command, *files], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    # The cache was empty, so it now holds just the kernels that ran.
    ran = {path.name.partition("-")[0] for path in tmp_path.rglob("*.o")}
    assert "push" in ran
    assert ran & {"quantise", "sift"} == ({"quantise", "sift"} if features else set())


def test_every_float16_widens_as_numpy_has_it():
    halves, singles = np.arange(2**16, dtype=np.uint16), np.empty(2**16, np.float32)
    kernels.widen_halves(halves, singles)
    wanted = halves.view(np.float16).astype(np.float32)
    np.testing.assert_array_equal(singles, wanted)
    np.testing.assert_array_equal(np.signbit(singles), np.signbit(wanted))


def test_a_kernel_refuses_an_array_that_it_would_misread():
    with pytest.raises(ValueError, match="C-ordered"):
        kernels.widen_halves(np.zeros(8, np.uint16)[::2], np.empty(4, np.float32))
