"""Run a user's generator as a plain function that hands each item to a consumer.

Numba compiles a generator to a state machine, whose loops LLVM cannot optimise and which leaks the
arrays that it holds. With a call in place of each `yield`, the consumer is inlined into the user's
own loops, and the items need not all have one type.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import cgutils, compiler, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import TranslateByteCode

from .coerce import REAL
from .intrinsics import I64, intrinsic
from .support import private_api, require

_NO_REWRITE = "a generator cannot be compiled into its consumer"
_WHOLE = types.Integer, types.Boolean


def feeding(function: Any, consume: Callable[..., bool]) -> Any:
    """A copy of a jitted function that is called as `copy((sink, first), *other_arguments)`.

    It calls `consume(sink, item)` for each item that `function(first, *other_arguments)` yields or
    returns, and stops early if the result is False.
    """

    def each(first: Any, *others: Any) -> Any:
        for item in function(first, *others):  # noqa: UP028 (Numba has no `yield from`)
            yield item

    class Compiler(compiler.Compiler):  # type: ignore[misc]
        @private_api(_NO_REWRITE)
        def define_pipelines(self) -> Any:
            (pipeline,) = super().define_pipelines()
            self.state.consume = consume
            pipeline.add_pass_after(_ReplaceYields, TranslateByteCode)
            require(_ReplaceYields in dict(pipeline.passes), _NO_REWRITE)
            pipeline.finalize()
            return [pipeline]

    source, local_types = each, {}
    if inspect.isgeneratorfunction(function.py_func):
        source, local_types = function.py_func, function.locals
    # With its caller's error model, a division by zero would give 0 or infinity and not raise.
    options = {"error_model": "python"} | function.targetoptions | {"forceinline": True}
    options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "inline": "never"}
    return numba.jit(pipeline_class=Compiler, locals=local_types, **options)(source)


def jitted_inline(function: Any) -> Any:
    """Compile a closure around `feeding` functions. Unlike `inline`, nothing keeps it for good."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


@register_pass(mutates_CFG=True, analysis_only=False)
class _ReplaceYields(FunctionPass):  # type: ignore[misc]
    _name = "fastrl_replace_yields"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    @private_api(_NO_REWRITE)
    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        code.is_generator = code.func_id.is_generator = False
        entry = code.blocks[min(code.blocks)]
        scope, loc = entry.scope, entry.loc

        def assign(body: list[Any], value: Any) -> Any:
            body.append(ir.Assign(value, scope.redefine("$fed", value.loc), value.loc))
            return body[-1].target

        def new_block() -> tuple[int, Any]:
            label = max(code.blocks) + 1
            code.blocks[label] = ir.Block(scope, loc)
            return label, code.blocks[label]

        first, head = entry.body[0], list[Any]()
        both = assign(head, first.value)
        sink, first.value = (
            assign(head, ir.Expr.static_getitem(both, k, None, loc)) for k in (0, 1)
        )
        entry.body[:0] = head

        stop, last = new_block()
        nothing = assign(last.body, ir.Expr.cast(assign(last.body, ir.Const(None, loc)), loc))
        last.append(ir.Return(nothing, loc))
        for block in list(code.blocks.values()):
            statements, block.body = block.body, []
            for statement in statements:
                if isinstance(item := getattr(statement, "value", None), ir.Yield):
                    consume = assign(block.body, ir.Global("consume", state.consume, item.loc))
                    call = ir.Expr.call(consume, [sink, item.value], (), item.loc)
                    more, (label, following) = assign(block.body, call), new_block()
                    block.append(ir.Branch(more, label, stop, item.loc))
                    block, statement.value = following, ir.Const(None, item.loc)
                block.append(statement)
        return True


def item_type(kind: Any) -> Any:
    """The Numba type of an iterable's items, or None if it is not iterable."""
    return kind.iterator_type.yield_type if isinstance(kind, types.IterableType) else None


def width_of(kind: Any) -> int | None:
    """The length of a Numba type that is a tuple of integers, 0 for an integer, or else None."""
    if isinstance(kind, types.BaseTuple):
        return len(kind) if len(kind) and all(isinstance(part, _WHOLE) for part in kind) else None
    return 0 if isinstance(kind, _WHOLE) else None


class Form(NamedTuple):
    """The type of a state or an action: a number if `width` is 0, and otherwise a tuple of them."""

    width: int
    is_real: bool = False  # Its key then holds the bits of floats.
    named: Any = None  # the class, if it is a named tuple


def label_type(form: Form) -> Any:
    part = types.float64 if form.is_real else types.int64
    if form.named:
        return types.NamedUniTuple(part, form.width, form.named)
    return types.UniTuple(part, form.width) if form.width else part


def label_reader(form: Form) -> Callable[[int], Any]:
    """An intrinsic that reads a state or an action at the address of its key."""
    kind = label_type(form)

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], context.get_value_type(kind).as_pointer())
            return builder.load(pointer)

        return kind(types.uint64), generate

    return read


def _cast_to_key(context: Any, builder: Any, label: Any, kind: Any) -> Any:
    parts = zip(cgutils.unpack_tuple(builder, label), kind, strict=True) if width_of(kind) else None
    words = [context.cast(builder, *part, types.int64) for part in parts or [(label, kind)]]
    return cgutils.pack_array(builder, words, I64)


@intrinsic
def as_key(_: Any, label: Any) -> Any:
    """An integer or a tuple of integers as a tuple of int64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast_to_key(context, builder, args[0], label)

    return label_type(Form(width_of(label) or 1))(label), generate


@intrinsic
def read_outcome(_: Any, outcome: Any, state: Any) -> Any:
    """An outcome of `state` as (probability, the next state's key, reward, terminated)."""
    parts, width = list(outcome) if isinstance(outcome, types.BaseTuple) else [], width_of(state)
    kinds: list[Any] = [REAL, object, REAL, _WHOLE]
    if len(parts) not in (3, 4) or not all(map(isinstance, parts, kinds)):
        raise TypeError(
            f"it yields {types.unliteral(outcome)}; expected (probability, next_state, reward), "
            "which terminated may follow"
        )
    if width_of(parts[1]) != width:
        expected = f"a tuple of {width} integers" if width else "an integer"
        raise TypeError(f"it yields a next state of type {parts[1]}; expected {expected}")
    key = label_type(Form(width or 1))
    result = types.Tuple([types.float64, key, types.float64, types.boolean])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = cgutils.unpack_tuple(builder, args[0])
        values = [
            _cast_to_key(context, builder, value, kind)
            if isinstance(wanted, types.UniTuple)
            else context.cast(builder, value, kind, wanted)
            for value, kind, wanted in zip(given, parts, result, strict=False)
        ]
        return context.make_tuple(builder, result, [*values, cgutils.false_bit][:4])

    return result(outcome, state), generate
