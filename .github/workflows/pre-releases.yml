# kernels/compiler uses private parts of Numba, so pyproject.toml caps its version.
# This shows whether the next release works, before the cap is raised.
name: Numba pre-releases

on:
  schedule:
    - cron: "23 4 * * 1" # every Monday
  workflow_dispatch:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu # the default build of torch brings gigabytes of CUDA

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13" # A new Numba may drop the oldest Python that fastrl supports.
      - name: Install torch for the CPU, which pip then keeps
        run: |
          python -m venv .venv
          pipx run uv pip install --python .venv --group torch
      - run: make test-next-numba
