import ctypes
import subprocess
from pathlib import Path

import pytest

import fastrl


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    source, built = Path(__file__).with_name("worlds.c"), tmp_path_factory.mktemp("c") / "worlds.so"
    flags = "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{fastrl.get_include()}", "-std=c99"
    subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", built], check=True)
    loaded = ctypes.CDLL(built)
    loaded.explain.restype = ctypes.c_char_p
    return loaded
