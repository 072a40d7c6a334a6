"""Install kernels/ as fastrl.kernels: the top-level name `kernels` is another project's."""

import os
import sys
from glob import glob

import numpy
from setuptools import Extension, find_packages, setup

# Some Pythons build at -O2 by default. A level in CFLAGS stands.
TUNED = sys.platform == "win32" or "-O" in os.environ.get("CFLAGS", "")


def extension(name: str) -> Extension:
    return Extension(
        f"fastrl.kernels.{name}",
        [f"kernels/{name}.pyx"],
        depends=sorted(glob(f"kernels/{name}_parts/*.pxi") + glob("kernels/include/*.h")),
        include_dirs=[numpy.get_include(), "kernels/include"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=[] if TUNED else ["-O3", "-g1"],
    )


setup(
    packages=sorted({*find_packages(include=["fastrl", "fastrl.*"]), "fastrl.kernels"}),
    package_dir={"fastrl": "fastrl", "fastrl.kernels": "kernels"},
    package_data={"fastrl": ["py.typed"], "fastrl.kernels": ["*.pyi", "include/*.h"]},
    include_package_data=False,
    ext_modules=[extension("calls"), extension("ring")],
)
