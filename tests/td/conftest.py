import ctypes
import subprocess
from pathlib import Path

import pytest

import fastrl


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    source = Path(__file__).parent / "embedding" / "simulator.c"
    built = tmp_path_factory.mktemp("c") / "sim.so"
    strict = "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{fastrl.get_include()}"
    subprocess.run(["c++", *strict, "-x", "c++", "-fsyntax-only", source], check=True)
    subprocess.run(
        ["cc", *strict, "-std=c99", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True
    )
    loaded = ctypes.CDLL(built)
    loaded.explain.restype = ctypes.c_char_p
    return loaded
