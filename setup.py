"""Install kernels/ as fastrl.kernels: the top-level name `kernels` is another project's."""

import os
import sys
from glob import glob

import numpy
from setuptools import Extension, find_packages, setup

# Some Pythons build at -O2 by default. A level in CFLAGS stands.
TUNED = sys.platform == "win32" or "-O" in os.environ.get("CFLAGS", "")
INCLUDE = "kernels/embedding/include"


def extension(folder: str, name: str) -> Extension:
    return Extension(
        f"fastrl.kernels.{folder}.{name}",
        [f"kernels/{folder}/{name}.pyx"],
        depends=sorted(glob(f"kernels/{folder}/*.pxi") + glob(f"{INCLUDE}/*.h")),
        include_dirs=[numpy.get_include(), INCLUDE],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[] if TUNED else ["-O3", "-g1"],
    )


setup(
    packages=[
        *find_packages(include=["fastrl", "fastrl.*"], exclude=["fastrl.kernels*"]),
        *(f"fastrl.{name}" for name in find_packages(include=["kernels", "kernels.*"])),
    ],
    package_dir={"fastrl": "fastrl", "fastrl.kernels": "kernels"},
    package_data={"": ["py.typed", "*.pyi", "include/*.h"]},
    include_package_data=False,
    ext_modules=[
        extension("embedding", "calls"),
        extension("functions", "plain"),
        extension("offline", "text"),
        extension("replay", "ring"),
    ],
)
