"""Install kernels/ as fastrl.kernels: the top-level name `kernels` is another project's."""

from setuptools import find_packages, setup

setup(
    packages=sorted({*find_packages(include=["fastrl", "fastrl.*"]), "fastrl.kernels"}),
    package_dir={"fastrl": "fastrl", "fastrl.kernels": "kernels"},
    package_data={"fastrl": ["py.typed"]},
)
