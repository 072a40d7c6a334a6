"""Each way to install, into a new environment outside the checkout. They need a package index."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.install

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(*command, folder, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=folder, env=env | variables, text=True)


def built(kind, folder, source, **variables):
    command = sys.executable, "-m", "build", f"--{kind}", "--outdir", kind, source
    run(*command, folder=folder, **variables)
    (product,) = (folder / kind).iterdir()
    return product


def installed(target, folder):
    """The Python of a new environment that has only `target` and what it requires."""
    venv.create(folder / "env")
    python = shutil.which("python", path=folder / "env" / ("Scripts" if os.name == "nt" else "bin"))
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-compile", target, folder=folder)
    return python


def assert_main_job_runs(python, folder):
    assert run(python, "-W", "error", HERE / "main_job.py", folder=folder) == "fastrl works\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as git checks it out on Windows: a link is a file that names its target."""
    copy = tmp_path_factory.mktemp("source")
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in names.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_symlink():
            (copy / name).write_text(os.readlink(ROOT / name))
        elif (ROOT / name).exists():
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="module")
def from_sdist(source, tmp_path_factory):
    """A wheel that was built from the sdist, and a Python that has it."""
    folder = tmp_path_factory.mktemp("from_sdist")
    with tarfile.open(built("sdist", folder, source)) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    wheel = built("wheel", folder, *(folder / "unpacked").iterdir(), CFLAGS="-O0")  # in a hurry
    return wheel, installed(wheel, folder)


def test_the_wheel_holds_the_package_and_nothing_else(source, from_sdist):
    with ZipFile(from_sdist[0]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    extensions = {name for name in held if name.endswith((".so", ".pyd"))}
    files = [*source.glob("fastrl/**/*"), *source.glob("kernels/**/*")]
    names = (file.relative_to(source).as_posix() for file in files)
    wanted = {name for name in names if name.endswith((".py", ".pyi", ".h", "py.typed"))}
    assert {name.replace("fastrl/kernels/", "kernels/") for name in held - extensions} == wanted
    assert len(extensions) == len(list(source.glob("kernels/*/*.pyx")))


def test_the_sdist_runs_the_main_job(from_sdist, tmp_path):
    assert_main_job_runs(from_sdist[1], tmp_path)


def test_without_the_extras(from_sdist, tmp_path):
    printed = run(from_sdist[1], HERE / "without_extras.py", folder=tmp_path)
    assert printed == "each extra is named\n"


@pytest.mark.long
def test_a_users_program_passes_mypy(from_sdist, tmp_path):
    program = (HERE / "main_job.py").read_text() + "reveal_type(solution.v)\nagent.learn(step=1)\n"
    (tmp_path / "program.py").write_text(program)
    options = "--strict", "--python-executable", from_sdist[1]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(sys.executable, "-m", "mypy", *options, "program.py", folder=tmp_path)
    report = failure.value.output
    assert 'Revealed type is "numpy.ndarray' in report
    assert 'Unexpected keyword argument "step"' in report
    assert "Found 1 error" in report, report


@pytest.mark.long
def test_a_wheel_of_the_checkout_runs_the_main_job(source, tmp_path):
    shutil.copytree(source, tmp_path / "source")
    assert_main_job_runs(installed(built("wheel", tmp_path, "source"), tmp_path), tmp_path)


@pytest.mark.long
def test_a_git_url_runs_the_main_job(tmp_path):
    assert_main_job_runs(installed(f"git+{ROOT.as_uri()}", tmp_path), tmp_path)
