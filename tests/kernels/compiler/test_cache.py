"""The disk cache, tried on a copy of the package in new processes."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

import fastrl
from fastrl.kernels.compiler.cache import CODE_SETTINGS

# A kernel that compiles quickly, and whose rule is in a file two folders down.
PROBE = """
from .compiler.jit import kernel
from .td.credit.probe_rule import rule

@kernel
def probe(numbers):
    return rule(numbers[0], numbers[1])
"""

RULE = """
from ...compiler.jit import inline

@inline
def rule(a, b):
    return a + b
"""

CALL = """
import numpy as np
from fastrl.kernels.probe import probe

print(probe(np.array([5, 3])), "cached" if probe.stats.cache_hits else "compiled")
"""

# Root may write anywhere, unless it gives that right up.
AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * AS_ROOT


def run(folder, program=CALL, launcher=(), **variables):
    unwanted = "NUMBA_", "PYTHON", "XDG_"
    env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    command = [*launcher, sys.executable, "-W", "error", "-c", program]
    return subprocess.check_output(command, cwd=folder, env=env | variables, text=True).strip()


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    folder, ignore = tmp_path_factory.mktemp("warm"), shutil.ignore_patterns("__pycache__", "*.c")
    shutil.copytree(Path(fastrl.__file__).parent, folder / "fastrl", ignore=ignore)
    (folder / "fastrl/kernels/probe.py").write_text(PROBE)
    (folder / "fastrl/kernels/td/credit/probe_rule.py").write_text(RULE)
    assert run(folder) == "8 compiled"
    return folder


@pytest.fixture
def copy(warm, tmp_path):
    return shutil.copytree(warm, tmp_path / "site")


def empty_cache(folder):
    (file,) = folder.rglob("*.nbc")
    file.unlink()


def test_a_cached_call_does_not_load_the_compiler(warm):
    program = f"{CALL}import sys; print('numba.np.arraymath' in sys.modules)"
    assert run(warm, program) == "8 cached\nFalse"


def test_an_edit_in_a_subfolder_is_compiled_again(copy):
    (copy / "fastrl/kernels/td/credit/probe_rule.py").write_text(RULE.replace("a + b", "(a - b)"))
    assert run(copy) == "2 compiled"


def test_the_stamp_depends_on_which_file_holds_a_text(copy):
    """A package shadows a module of its name, so renaming one can change the code that runs."""
    credit = copy / "fastrl/kernels/td/credit"
    (credit / "probe_rul").mkdir()
    (credit / "probe_rul/__init__.py").write_text(RULE.replace("...", "....").replace("+", "-"))
    assert run(copy) == "8 compiled"
    (credit / "probe_rul").rename(credit / "probe_rule")  # The files keep their texts and order.
    assert run(copy) == "2 compiled"


def test_a_warm_cache_honours_bounds_checks(copy):
    program = CALL.replace("[5, 3])", "[5, 3])[:1]")
    with pytest.raises(subprocess.CalledProcessError):
        run(copy, program, NUMBA_BOUNDSCHECK="1")
    assert run(copy, program) == "8 cached"


@pytest.mark.parametrize("setting", [{"NUMBA_OPT": "0"}, {"NUMBA_LOOP_VECTORIZE": "0"}])
def test_code_made_under_a_setting_serves_only_that_setting(copy, setting):
    empty_cache(copy)
    assert run(copy, **setting) == "8 compiled"
    assert run(copy) == "8 compiled"
    assert run(copy, **setting, NUMBA_NUM_THREADS="1") == "8 cached"


def test_a_setting_that_is_undone_after_the_import(copy):
    """LLVM keeps the level of optimisation that it was set up with."""
    empty_cache(copy)
    program = f"import os, fastrl\ndel os.environ['NUMBA_OPT']{CALL}"
    assert run(copy, program, NUMBA_OPT="0") == "8 compiled"
    assert run(copy) == "8 compiled"


def test_every_setting_of_numba_is_known_to_change_code_or_not():
    harmless = re.compile(
        r".*(CUDA|DUMP|WARN|CACHE|THREAD|PARFOR|PARALLEL|TRACE$|HIGHLIGHT|MEMORY_MANAGER).*|IS_.*"
        r"|DEBUG_(ARRAY_OPT.*|FRONTEND|INLINE_CLOSURE|PRINT_.*|TYPEINFER)|ANNOTATE|COLOR_SCHEME"
        r"|RUNNING_UNDER_PROFILER"
        r"|DEVELOPER_MODE|DIFF_IR|DISABLE_JIT|ENABLE_SYS_MONITORING|GDB_BINARY|HTML|JIT_COVERAGE"
        r"|LLVM_PASS_TIMINGS|MACHINE_BITS|NRT_STATS|PYVERSION|SHOW_HELP|USE_LEGACY_TYPE_SYSTEM"
    )
    names = {name for name in vars(numba.config) if name.isupper() and name[0] != "_"}
    assert {name for name in names if not harmless.fullmatch(name)} <= set(CODE_SETTINGS)


@pytest.mark.parametrize("damage", ["cut short", "one bit"])
def test_a_damaged_file_is_replaced(copy, damage):
    (file,) = copy.rglob("*.nbc")
    data = bytearray(file.read_bytes())
    data[len(data) // 4] ^= 1
    file.write_bytes(data[:100] if damage == "cut short" else data)
    assert run(copy) == "8 compiled"
    assert run(copy) == "8 cached"


def test_two_processes_fill_an_empty_cache_at_once(copy):
    """Each takes a signature of its own, and both take a third."""
    empty_cache(copy)
    program = """
import os, pathlib, time
import numpy as np
from fastrl.kernels.probe import probe

pathlib.Path(f"{{os.getpid()}}.ready").touch()
deadline = time.monotonic() + 60
while len(list(pathlib.Path().glob("*.ready"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.001)
print(*(probe(np.array([5, 3], dtype)) for dtype in {}), len(probe.stats.cache_hits))
"""
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(run, copy, program.format([own, "i8"])) for own in ("f8", "c16")]
    assert [job.result().split()[:2] for job in jobs] == [["8.0", "8"], ["(8+0j)", "8"]]
    assert run(copy, program.format(["f8", "c16", "i8"])) == "8.0 (8+0j) 8 3"


@pytest.mark.skipif(os.name == "nt", reason="a folder's mode does not stop a write")
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install(copy, tmp_path, home_is_writable):
    empty_cache(copy)
    (home := tmp_path / "home").mkdir(0o755 if home_is_writable else 0o555)
    for path in copy, *copy.rglob("*"):
        path.chmod(0o555)
    assert run(copy, launcher=UNPRIVILEGED, HOME=str(home)) == "8 compiled"
    assert [home in file.parents for file in tmp_path.rglob("*.nbc")] == [True] * home_is_writable
    if home_is_writable:
        assert run(copy, launcher=UNPRIVILEGED, HOME=str(home)) == "8 cached"
