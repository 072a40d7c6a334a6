"""Each hook into Numba's private parts fails loudly once a release stops honouring it."""

import ctypes
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import ccallback, cgutils, compiler, compiler_machinery, cpu, dispatcher, lowering
from numba.core.annotations.type_annotations import TypeAnnotation
from numba.core.compiler_lock import global_compiler_lock
from numba.core.options import TargetOptions
from numba.core.runtime import rtsys

from fastrl.kernels.compiler import generators, pipeline, rounding, types, user_code
from fastrl.kernels.compiler.callbacks import OK, RAISED, compile_callback
from fastrl.kernels.compiler.jit import inline, kernel
from fastrl.kernels.compiler.pointers import generator_at
from fastrl.kernels.compiler.support import SUPPORTED

ADVICE = rf"Numba {re.escape(numba.__version__)} .*{{}}.* pip install '{SUPPORTED}'"


def refused(problem):
    return pytest.raises(RuntimeError, match=ADVICE.format(problem))


def call_a_new_helper():
    @inline
    def twice(x):
        return 2 * x

    return numba.njit(lambda x: twice(x))(3)


def raises_on_one(errors, x):
    if x == 1:
        raise ValueError("one")
    return OK


def new_callback(builtin=False):
    return compile_callback(raises_on_one, (types.voidptr, types.int64), builtin=builtin)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_the_advice_names_the_releases_that_the_package_requires():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))
    assert SUPPORTED in project["project"]["dependencies"]


def test_a_callback_hands_over_its_exception():
    callback, errors = new_callback(), []
    call = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(callback.address)
    first = ctypes.byref(ctypes.c_uint64(id(errors)))
    assert [call(first, 0), call(first, 1)] == [OK, RAISED]
    assert repr(errors) == "[ValueError('one')]"


def test_numbas_own_wrapper_is_never_called(monkeypatch, empty_cache):
    """It would return OK after an exception. The second attempt finds it in the disk cache."""

    def own_wrapper(self):
        arguments = self.library, self.fndesc, self.env, self.call_helper
        cpu.CPUContext.create_cfunc_wrapper(self.context, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(lowering.BaseLower, "create_cfunc_wrapper", own_wrapper)
        with refused("would be lost"):
            new_callback(builtin=True)
    assert list(empty_cache.rglob("*.nbc"))
    with refused("would be lost"):
        new_callback(builtin=True)


def test_a_generator_that_stays_a_generator(monkeypatch):
    """Its callers would make it, and drop it without running it."""

    def once(x):
        yield x

    monkeypatch.setattr(compiler_machinery.PassManager, "add_pass_after", lambda *_: None)
    with refused("into its consumer"):
        generators.feeding(numba.njit(once), print).compile((types.int64,))


def test_a_callback_that_ignores_our_compiler(monkeypatch):
    original = ccallback.CFunc.__init__
    monkeypatch.setattr(ccallback.CFunc, "__init__", lambda *args: original(*args[:-1]))
    with refused("would be lost"):
        new_callback()


@pytest.mark.parametrize(
    ("owner", "name", "problem"),
    [
        (pipeline.KernelCompiler, "compile_extra", "garbage collector"),
        (pipeline._Fragment, "_optimize_final_module", "beyond LLVM IR"),
        (pipeline._Fragment, "_finalize_final_module", "beyond LLVM IR"),
        (types.Dispatcher, "get_overload", "cannot be called"),
    ],
)
def test_a_method_that_has_another_name(monkeypatch, owner, name, problem):
    """Deleting an override has the effect of Numba renaming the method."""
    assert call_a_new_helper() == 6
    monkeypatch.delattr(owner, name)
    with refused(problem):
        call_a_new_helper()


def test_a_pass_that_has_been_replaced(monkeypatch):
    monkeypatch.setattr(pipeline, "NopythonRewrites", object)
    with refused("passes to skip"):
        call_a_new_helper()


def test_a_compilation_under_another_lock(monkeypatch):
    monkeypatch.setattr(pipeline, "global_compiler_lock", type(global_compiler_lock)())
    with refused("a fork would not wait"):
        call_a_new_helper()


def test_a_runtime_that_stays_on(monkeypatch):
    monkeypatch.setattr(cpu.CPUTargetOptions, "_nrt", TargetOptions.Mapping("nrt", lambda _: True))
    with refused("reference counting"):
        call_a_new_helper()


def test_a_dispatcher_that_keeps_its_cache_elsewhere(monkeypatch):
    original = dispatcher.Dispatcher.__init__

    def renamed(self, *args, **keywords):
        original(self, *args, **keywords)
        self._store = vars(self).pop("_cache")

    monkeypatch.setattr(dispatcher.Dispatcher, "__init__", renamed)
    with refused("disk cache"):
        kernel(lambda x: x)


def test_a_result_that_is_stored_in_another_way(monkeypatch, empty_cache):
    monkeypatch.delattr(compiler.CompileResult, "_reduce")
    with refused("cannot be saved"):
        kernel(raises_on_one)(0, 0)


def test_a_runtime_that_starts_in_another_way(monkeypatch, empty_cache):
    kernel(raises_on_one)(0, 0)
    monkeypatch.delattr(type(rtsys), "initialize")
    with refused("cannot be loaded"):
        kernel(raises_on_one)(0, 0)


def test_declared_signatures_that_cannot_be_read(monkeypatch):
    function = numba.njit(lambda x: x)
    monkeypatch.setattr(dispatcher.Dispatcher, "_can_compile", property(), raising=False)
    with refused("declared signatures"):
        user_code.frozen("function", function)


@pytest.mark.parametrize("blocks", [property(), property(lambda _: {})], ids=["gone", "empty"])
def test_stores_that_cannot_be_seen(monkeypatch, blocks):
    @numba.njit
    def step(state):
        state[0] = 0.5

    step(np.zeros(1, int))
    with pytest.raises(ValueError, match="puts a float"):
        rounding.refuse_rounding(step, types.int64[::1])
    monkeypatch.setattr(TypeAnnotation, "blocks", blocks, raising=False)
    with refused("cannot be detected"):
        rounding.refuse_rounding(step, types.int64[::1])


def test_a_generator_with_other_members(monkeypatch):
    original = cgutils._StructProxy.__setattr__

    def renamed(self, name, value):
        original(self, name.removeprefix("fnptr_"), value)

    monkeypatch.setattr(cgutils._StructProxy, "__setattr__", renamed)
    with refused("Generator"):
        numba.njit("float64(uint64)")(lambda address: generator_at(address, address).random())


@pytest.mark.parametrize(
    "change",
    [
        "del numba.core.typed_passes.NopythonRewrites",
        "del numba.core.compiler_lock.global_compiler_lock._lock",
        "del next(c for c in numba.core.cpu.CPUTargetOptions.__mro__ if '_nrt' in vars(c))._nrt",
    ],
    ids=["an import", "the lock", "an option"],
)
def test_a_name_that_is_gone_at_import(change):
    command = sys.executable, "-c", f"import numba; {change}; import fastrl"
    last_line = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert re.search(ADVICE.format(""), last_line)


WITHOUT_JIT = """
import fastrl, numba, pytest

tiles, same = fastrl.TileCoding(0, 1), numba.njit(lambda x: x)
for call in [
    lambda: fastrl.solve(fastrl.envs.cliff_walking(), gamma=0.9),
    lambda: fastrl.QLearning("Taxi-v4").learn(steps=10),
    lambda: fastrl.Sarsa("MountainCar-v0", features=fastrl.TileCoding([0, 0], 1)).learn(steps=1),
    lambda: fastrl.Sarsa(n_states=2, n_actions=2).act(0),
    lambda: fastrl.CompiledEnv(same, same, state=[0], n_actions=1, n_states=1),
    lambda: fastrl.FunctionFeatures(same, n_inputs=1)(0),
    lambda: fastrl.lstd([[1.0]], [1.0], [[1.0]], [True], gamma=1, lam=0.5),
    lambda: tiles(0.5),
]:
    with pytest.raises(RuntimeError, match="^fastrl needs .* NUMBA_DISABLE_JIT"):
        call()
"""


def test_with_the_jit_disabled_the_import_works_and_every_kernel_gives_one_error():
    """People set this to debug their own functions."""
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", WITHOUT_JIT], env=variables, check=True)
