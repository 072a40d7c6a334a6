"""Find where a user's code stores a float in integers of its state, which Numba would truncate.

Variables that may share integers are linked: an array and its views and copies, an argument and the
helper's parameter, a result and what the helper returns. A store counts if links lead to the state.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.core import ir
from numba.extending import is_jitted

from .support import private_api, require

_UNSEEN = "a float that is stored in integers of state cannot be detected"
_RESULT = "return"  # No variable has this name.


class Version(NamedTuple):
    """A jitted function, as it is compiled for some types of arguments."""

    function: Any
    arguments: tuple[Any, ...]


Variable = tuple[Version, str]


@private_api(_UNSEEN)
def refuse_rounding(function: Any, *arguments: Any) -> None:
    """Raise if a call with these Numba types puts a float into integers of its first argument."""
    flow = _Flow()
    signature = typeof(function).get_call_type(function.typingctx, arguments, {})
    flow.read(version := Version(function, signature.args))
    state = version, next(iter(inspect.signature(function.py_func).parameters))
    reached, waiting = {state}, [state]
    while waiting:
        waiting += (new := flow.links[waiting.pop()] - reached)
        reached |= new
    for (culprit, name), line in flow.stores:
        if (culprit, name) in reached:
            raise ValueError(
                f"{culprit.function.__name__} puts a float into integers of state, at line {line}; "
                "give state a float dtype, or round with int()"
            )


class _Flow:
    def __init__(self) -> None:
        self.links: dict[Variable, set[Variable]] = defaultdict(set)
        self.stores: list[tuple[Variable, int]] = []  # of a float in integers, with the line
        self._done: set[Version] = set()

    def read(self, version: Version) -> None:
        if version in self._done:
            return
        self._done.add(version)
        typed = version.function.overloads[version.arguments].type_annotation
        kinds = defaultdict(lambda: None, typed.typemap)  # A parallel loop loses some.
        require(kinds and typed.blocks, _UNSEEN)
        for node in _statements(typed.blocks):
            self._follow(version, node, kinds, typed.calltypes)
            for target, kind, values in _stores(node, kinds, typed.calltypes):
                floats = any(_holds(kinds[value.name], types.Float) for value in values)
                if floats and isinstance(getattr(kind, "dtype", kind), types.Integer):
                    self.stores.append(((version, target.name), node.loc.line))

    def _follow(self, version: Version, node: Any, kinds: Any, calls: Any) -> None:
        def link(first: Variable, variables: Any) -> None:
            for variable in variables:
                if _shares_integers(kinds[variable.name]):
                    self.links[first].add((version, variable.name))
                    self.links[version, variable.name].add(first)

        if isinstance(node, ir.Return):
            link((version, _RESULT), [node.value])
        elif isinstance(node, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
            if _shares_integers(kinds[node.target.name]):
                link((version, node.target.name), [node.value])
        elif isinstance(node, ir.Assign):
            value, operation = node.value, getattr(node.value, "op", None)
            callee = kinds[value.func.name] if operation == "call" else None
            callee = getattr(callee, "dispatcher_type", callee)  # of a recursive call
            if isinstance(callee, types.Dispatcher) and is_jitted(callee.dispatcher):
                self.read(helper := _called(callee.dispatcher, calls[value].args))
                link((helper, _RESULT), [node.target])
                for name, variables in _arguments(helper.function.py_func, value):
                    link((helper, name), variables)
            elif isinstance(value, ir.Arg):
                link((version, value.name), [node.target])
            elif isinstance(value, ir.Yield):
                link((version, _RESULT), [value.value])
            elif _shares_integers(kinds[node.target.name]):
                indexed = operation in ("getitem", "static_getitem")
                link((version, node.target.name), [value.value] if indexed else node.list_vars())


def _called(function: Any, arguments: tuple[Any, ...]) -> Version:
    """A recursive call may name literal types, for which nothing was compiled."""
    if arguments not in function.overloads:
        arguments = typeof(function).get_call_type(function.typingctx, arguments, {}).args
    return Version(function, arguments)


def _statements(blocks: Any) -> Iterator[Any]:
    for block in blocks.values():
        for node in block.body:
            yield node
            yield from _statements(getattr(node, "loop_body", {}))  # of a parallel loop


def _arguments(function: Any, call: Any) -> Iterator[tuple[str, list[Any]]]:
    """Each parameter of a helper, with the variables that a call may pass for it."""
    names = list(inspect.signature(function).parameters)
    for position, variable in enumerate(call.args):
        yield names[min(position, len(names) - 1)], [variable]
    for name, variable in dict(call.kws).items():
        yield name, [variable]
    for name in names[min(len(call.args), len(names) - 1) :] if call.vararg else ():
        yield name, [call.vararg]


def _stores(node: Any, kinds: Any, calls: Any) -> Iterator[tuple[Any, Any, list[Any]]]:
    """The variable that a statement writes into, the type of that place, and what it writes."""
    if isinstance(node, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
        place = kinds[node.target.name]
        if isinstance(place, types.Record) and not isinstance(node, ir.SetItem):
            field = node.attr if isinstance(node, ir.SetAttr) else node.index
            place = place.typeof(place.members[field][0] if isinstance(field, int) else field)
        yield node.target, getattr(place, "array_type", place), [node.value]
        return
    call = node.value if isinstance(node, ir.Assign) else None
    if not (isinstance(call, ir.Expr) and call.op == "call"):
        return
    callee, given = kinds[call.func.name], [*call.args, *dict(call.kws).values()]
    key = getattr(callee, "typing_key", None)
    if isinstance(callee, types.BoundFunction) and isinstance(key, tuple) and key[1] == "fill":
        yield call.func, callee.this, given
    elif key is np.fill_diagonal or (key is np.clip and len(given) == 4):
        target = given[-1 if key is np.clip else 0]
        yield target, kinds[target.name], given
    elif isinstance(callee, types.Dispatcher):  # A declared signature converts its arguments.
        pairs = zip(call.args, calls[call].args, strict=False)
        numbers = [value for value, wanted in pairs if isinstance(wanted, types.Integer)]
        yield from ((target, types.int64, numbers) for target in given)


def _parts(kind: Any) -> list[Any]:
    """The types that a value of this type holds or refers to."""
    if isinstance(kind, types.BaseTuple):
        return list(kind)
    if isinstance(kind, types.Record):
        return [member for _, member in kind.members]
    names = "array_type", "dtype", "yield_type", "first_type", "this", "type"
    return [part for name in names if isinstance(part := getattr(kind, name, None), types.Type)]


def _holds(kind: Any, wanted: Any) -> bool:
    return isinstance(kind, wanted) or any(_holds(part, wanted) for part in _parts(kind))


def _shares_integers(kind: Any) -> bool:
    """Whether a variable of this type can refer to integers that another also refers to."""
    if isinstance(kind, types.Array | types.Record):
        return _holds(kind, types.Integer)
    return any(map(_shares_integers, _parts(kind)))
