"""Compile a user's functions, with the values that they read now and with their indices checked.

Numba builds the globals and closure variables of a function into its machine code, at the first
compilation, and never frees that code. So fastrl compiles a copy that has its own values, and
shares one copy among all who ask for the same code and values.
"""

import dis
import hashlib
import reprlib
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import NumbaError, types
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from .support import private_api, require_jit

# Numba knows these packages by their identity, and a program does not change them.
_LIBRARIES = {"numba", "numpy", "math", "cmath", "random", "operator", __name__.partition(".")[0]}
_first_snapshots: dict[Any, "_Snapshot"] = {}  # of the helpers that cannot be copied


def frozen(name: str, function: Any, *, strict: bool = False) -> Any:
    """A jitted copy of a plain or jitted function, which no later change of a variable reaches.

    It has its own copies of the helpers, arrays and modules' variables that the function reads.
    They check indices unless they set `boundscheck=False`, which `strict` overrules. The same code
    and values give the same object, so a cache of compiled code can take it as a key.
    """
    require_jit()
    if not (is_jitted(function) or isinstance(function, FunctionType)):
        raise TypeError(
            f"{name} is {reprlib.repr(function):.100}; expected a plain or @njit function, "
            "not a method, a partial or another callable"
        )
    snapshot = _Snapshot(strict)
    snapshot.take(function)
    while snapshot.missed_attributes():
        snapshot = _Snapshot(strict, snapshot.attributes)
        snapshot.take(function)
    try:
        return _shared(snapshot)
    except NumbaError as error:
        raise TypeError(f"Numba cannot compile {name}: {error}") from error


def result_type(call: str, function: Any, *arguments: Any) -> Any:
    """Compile a jitted function for some Numba types, and return the type of its result."""
    try:
        signature = numba.typeof(function).get_call_type(function.typingctx, arguments, {})
    except (NumbaError, TypeError) as error:
        raise TypeError(f"Numba cannot compile {call}: {error}") from error
    except AttributeError as error:
        raise TypeError(
            f"Numba cannot compile {call}: {error}. One cause is a float that is added in place to "
            "an array of integers"
        ) from error
    if signature is None:
        raise TypeError(f"{call} has no signature that takes {arguments}")
    return types.unliteral(signature.return_type)


@lru_cache
def _shared(snapshot: "_Snapshot") -> Any:
    """The function of the first snapshot that equals this one."""
    for copy, signatures in snapshot.declared:  # They convert arguments, so a copy needs them too.
        for signature in signatures:
            copy.compile(signature)
        copy.disable_compile()
    return snapshot.function


@dataclass
class _Snapshot:
    """Copies of a function and of all that it reads. Equal snapshots compile to the same code."""

    strict: bool = field(compare=False)
    attributes: set[str] = field(default_factory=set, compare=False)  # that any function names
    enclosing: tuple[Any, ...] = field(default=(), compare=False)  # helpers that cannot be copied
    key: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.function: Any = None
        self.declared: list[tuple[Any, Any]] = []  # copies and their signatures, callees first
        self._copies: dict[Any, Any] = {}  # of functions and modules
        self._modules: list[tuple[ModuleType, set[str]]] = []  # with the names that were copied
        self._kept: list[Any] = []  # The key holds their ids.

    def __hash__(self) -> int:
        return hash(tuple(self.key))

    def take(self, function: Any) -> None:
        self._function(function, {})

    def missed_attributes(self) -> bool:
        """Whether a module was copied before a helper that it may be passed to had been read."""
        return any(self.attributes & vars(module).keys() != had for module, had in self._modules)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.void) and not _is_fixed(value):
            return self._array(value)
        if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
            self.key.append((type(value), len(value)))
            return tuple.__new__(type(value), map(self._copy, value))
        if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | slice):
            bits = value.tobytes() if isinstance(value, np.generic) else None
            self.key.append((type(value), repr(value), bits))  # `==` would take -0.0 for 0.0.
            return value
        if is_jitted(value) or isinstance(value, FunctionType | ModuleType):
            if value in self._copies:
                self.key.append(list(self._copies).index(value))
                return self._copies[value]
            if isinstance(value, ModuleType) and not _in_library(value.__name__):
                return self._module(value)
            if is_jitted(value):
                return self._function(value, {})
            if (options := _jitable_options(value)) is not None:
                return self._function(value, options)
        self._require_unchanged(value)
        self._kept.append(value)
        self.key.append(("object", id(value)))
        return value

    def _array(self, value: Any) -> Any:
        array = np.asarray(value)
        # Unlike `copy`, this leaves no chance bytes between the fields of a record.
        copy = np.zeros(array.shape, array.dtype, "F" if np.isfortran(array) else "C")
        copy[...] = array
        digest = hashlib.sha256(copy.ravel("K").view(np.uint8).data).digest()
        self.key.append((type(value), copy.dtype, copy.shape, copy.strides, digest))
        return copy[()] if isinstance(value, np.void) else copy.view(type(value))

    def _module(self, module: ModuleType) -> ModuleType:
        """Under the name of an imported module, a pickle would hold only that name."""
        name = module.__name__.removesuffix(" (frozen)")
        copy = self._copies[module] = ModuleType(f"{name} (frozen)")
        names = self.attributes & vars(module).keys()
        self._modules.append((module, names))
        self.key.append((name, *sorted(names)))
        vars(copy).update({name: self._copy(vars(module)[name]) for name in sorted(names)})
        return copy

    def _function(self, original: Any, options: dict[str, Any]) -> Any:
        source, local_types, signatures = original, {}, list[Any]()
        if is_jitted(original):
            source, options, local_types = original.py_func, original.targetoptions, original.locals
            with private_api("a function's declared signatures cannot be read"):
                signatures = [] if original._can_compile else original.nopython_signatures
        checked = self.strict or options.get("boundscheck") is not False
        outermost = self.function is None
        options = {"nopython": True, **options, "boundscheck": checked, "forceinline": outermost}

        code, cells = source.__code__, tuple(CellType() for _ in source.__closure__ or ())
        variables = {"__name__": source.__module__}
        clone = FunctionType(code, variables, source.__name__, source.__defaults__, cells)
        clone.__qualname__, clone.__kwdefaults__ = source.__qualname__, source.__kwdefaults__
        copy = self._copies[original] = numba.jit(locals=local_types, **options)(clone)
        if outermost:
            self.function = copy
        settings = repr([sorted(options.items()), local_types, signatures])
        self.key.append((code, code.co_filename, source.__module__, source.__name__, settings))

        global_names, attributes = _names(code)
        self.attributes |= attributes
        clone.__defaults__ = self._copy(source.__defaults__)
        for name in sorted(global_names & source.__globals__.keys()):
            self.key.append(name)
            variables[name] = self._copy(source.__globals__[name])
        for cell, old in zip(cells, source.__closure__ or (), strict=True):
            try:
                value = old.cell_contents
            except ValueError:  # The variable has no value yet.
                self.key.append(None)
            else:
                cell.cell_contents = self._copy(value)
        if signatures:
            self.declared.append((copy, signatures))
        return copy

    def _require_unchanged(self, helper: Any) -> None:
        """A ufunc, a jitclass, a C callback or an overload keeps the code that it first had."""
        if any(helper is other for other in self.enclosing) or not (sources := _sources(helper)):
            return
        now = _Snapshot(False, enclosing=(*self.enclosing, helper))
        for source in sources:
            now.take(source)
        if _first_snapshots.setdefault(helper, now).key != now.key:
            raise ValueError(
                f"a variable that {helper.__name__} reads has changed, but Numba keeps its first "
                "value; pass it as an argument, or make that helper an @njit function"
            )


def _is_fixed(array: Any) -> bool:
    """Whether to leave an array as it is: Numba refuses it, or it maps a file for reading only."""
    return array.dtype.hasobject or (isinstance(array, np.memmap) and array.mode == "r")


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@lru_cache(1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and the attributes that some code reads, with the functions inside it."""
    steps = list(dis.get_instructions(code))
    global_names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for inner in (_names(part) for part in code.co_consts if isinstance(part, CodeType)):
        global_names, attributes = global_names | inner[0], attributes | inner[1]
    return frozenset(global_names), frozenset(attributes)


def _overloads(function: Any) -> list[Any]:
    """The typing templates that a user's `@overload` has given to a plain function."""
    if not isinstance(function, FunctionType) or _in_library(function.__module__):
        return []
    cpu_target.typing_context.refresh()
    try:
        kind = cpu_target.typing_context.resolve_value_type(function)
    except ValueError:
        return []
    return [each for each in getattr(kind, "templates", ()) if hasattr(each, "_overload_func")]


@private_api("a function under register_jitable cannot be read")
def _jitable_options(function: Any) -> dict[str, Any] | None:
    """The options of a function under `@register_jitable`, or None for any other."""
    for template in _overloads(function):
        if template._overload_func.__qualname__.startswith("register_jitable."):
            return dict(template._jit_options)
    return None


@private_api("a compiled helper cannot be read")
def _sources(helper: Any) -> list[Any]:
    """The user's functions behind a compiled helper that is not an `@njit` function."""
    if isinstance(helper, FunctionType):
        found = [template._overload_func for template in _overloads(helper)]
    elif not _in_library(type(helper).__module__):
        return []
    elif hasattr(helper, "class_type"):
        kind = helper.class_type
        found = [*kind.jit_methods.values(), *kind.jit_static_methods.values()]
        found += [method for methods in kind.jit_props.values() for method in methods.values()]
    else:
        found = [getattr(helper, "__wrapped__", None)]
    functions = (each for each in found if is_jitted(each) or isinstance(each, FunctionType))
    return [each for each in functions if not _in_library(each.__module__)]
