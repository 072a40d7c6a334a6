"""The disk cache, tried on a copy of the package in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastrl

UPDATE = """
import numpy as np
import fastrl
from fastrl.kernels.batch import apply_transitions

v = np.zeros(1)
fastrl.td_update(v, [0], [8.0], [0], [True], alpha=0.5, gamma=1)
print(v[0], "cached" if apply_transitions.stats.cache_hits else "compiled")
"""

OVERRUN = """
import numpy as np
from fastrl.kernels.table import TOP, Table, rank_states

try:
    rank_states(Table(np.eye(2), np.zeros(2, TOP), np.zeros(2, np.int32)[:1]))
    print("unchecked")
except IndexError:
    print("checked")
"""


@pytest.fixture
def copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fastrl.__file__).parent, tmp_path / "fastrl", ignore=ignore)
    return tmp_path


def run(folder, program, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=folder, env=env | variables, text=True).strip()


def test_an_edited_callee_is_compiled_again(copy):
    assert run(copy, UPDATE) == "4.0 compiled"
    assert run(copy, UPDATE) == "4.0 cached"
    rules = copy / "fastrl/kernels/rules.py"  # the kernel itself stands in batch.py
    source = rules.read_text(encoding="utf-8")
    rules.write_text(source.replace("return estimate + ", "return estimate - "), encoding="utf-8")
    assert run(copy, UPDATE) == "-4.0 compiled"


def test_a_warm_cache_honours_bounds_checks(copy):
    assert run(copy, OVERRUN) == "unchecked"
    assert run(copy, OVERRUN, NUMBA_BOUNDSCHECK="1") == "checked"
    assert run(copy, OVERRUN) == "unchecked"


def test_a_truncated_cache_file_is_replaced(copy):
    run(copy, UPDATE)
    (file,) = copy.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert run(copy, UPDATE) == "4.0 compiled"
    assert run(copy, UPDATE) == "4.0 cached"


def test_no_writable_folder_is_needed(copy):
    blocker = copy / "fastrl/kernels/__pycache__"
    blocker.touch()  # a file where a folder must go stops even root
    assert run(copy, UPDATE, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == "4.0 compiled"
    assert not list(copy.rglob("*.nbc"))
