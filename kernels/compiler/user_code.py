"""Compile a user's functions so that a bad index or a dropped fraction raises an error."""

import reprlib
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

import numba
from numba import NumbaError, types
from numba.core import ir
from numba.extending import is_jitted

from .support import private_api, require

_UNSEEN = "a float that is stored in integers of state cannot be detected"


def jitted(name: str, function: Any) -> Any:
    """A function under `numba.njit`, which keeps its identity through pickling."""
    if is_jitted(function):
        return function
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"{name} is {reprlib.repr(function)}; expected a plain or @njit function, "
            "not a method, a partial or another callable"
        )
    return numba.njit(function)


def with_bounds_checks(function: Any, always: bool = False) -> Any:
    """A copy of a jitted function, and of the jitted helpers that it names, that checks indices.

    A function under `boundscheck=False` keeps that, unless `always`.
    """
    copies: dict[Any, Any] = {}

    def copy(original: Any) -> Any:
        if not is_jitted(original):
            return original
        if original in copies:
            return copies[original]
        source = original.py_func
        names, cells = dict(source.__globals__), [CellType() for _ in source.__closure__ or ()]
        clone = FunctionType(source.__code__, names, None, source.__defaults__, tuple(cells))
        options = dict(original.targetoptions, forceinline=original is function)
        options["boundscheck"] = always or options.get("boundscheck") is not False
        result = copies[original] = numba.jit(locals=original.locals, **options)(clone)
        names.update({name: copy(names[name]) for name in _names(source.__code__) & names.keys()})
        for cell, old in zip(cells, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                cell.cell_contents = copy(old.cell_contents)
        with private_api("a function's declared signatures cannot be read"):
            has_signatures = not original._can_compile
        if has_signatures:  # They convert its arguments, so the copy needs them too.
            for signature in original.nopython_signatures:
                result.compile(signature)
            result.disable_compile()
        return result

    return copy(function)


def _names(code: CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def result_type(call: str, function: Any, *arguments: Any) -> Any:
    """Compile a jitted function for some Numba types, and return the type of its result."""
    try:
        signature = numba.typeof(function).get_call_type(function.typingctx, arguments, {})
    except (NumbaError, TypeError) as error:
        raise TypeError(f"Numba cannot compile {call}: {error}") from error
    if signature is None:
        raise TypeError(f"{call} has no signature that takes {arguments}")
    return types.unliteral(signature.return_type)


@private_api(_UNSEEN)
def refuse_rounding(function: Any) -> None:
    """Numba silently truncates a float that is stored in integers, which could freeze an env."""
    for compiled in function.overloads.values():
        kinds, blocks = compiled.type_annotation.typemap, compiled.type_annotation.blocks
        require(kinds and blocks, _UNSEEN)
        for node in (node for block in blocks.values() for node in block.body):
            if not isinstance(node, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
                continue
            part = kinds[node.target.name]
            if isinstance(part, types.Record) and not isinstance(node, ir.SetItem):
                field = node.attr if isinstance(node, ir.SetAttr) else node.index
                part = part.typeof(field) if field in part.fields else None
            elif part == compiled.signature.args[0] or isinstance(part, types.NestedArray):
                part = getattr(part, "dtype", None)
            if isinstance(part, types.Integer) and _has_floats(kinds[node.value.name]):
                raise ValueError(
                    f"{function.__name__} puts a float into integers of state, at line "
                    f"{node.loc.line}; give state a float dtype, or round with int()"
                )


def _has_floats(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_has_floats, kind))
    return isinstance(getattr(kind, "dtype", kind), types.Float)
