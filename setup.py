"""Install kernels/ as fastrl.kernels: the top-level name `kernels` is another project's."""

import sys
from glob import glob

import numpy
from setuptools import Extension, find_packages, setup

ring = Extension(
    "fastrl.kernels.ring",
    ["kernels/ring.pyx"],
    depends=sorted(glob("kernels/ring_parts/*.pxi")),
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-g1"],
)

setup(
    packages=sorted({*find_packages(include=["fastrl", "fastrl.*"]), "fastrl.kernels"}),
    package_dir={"fastrl": "fastrl", "fastrl.kernels": "kernels"},
    package_data={"fastrl": ["py.typed"], "fastrl.kernels": ["*.pyi"]},
    include_package_data=False,
    ext_modules=[ring],
)
