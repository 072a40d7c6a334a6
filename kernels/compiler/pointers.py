"""Addresses of code and data, held as plain integers.

A loop that calls an address is compiled and cached once, whatever code is there. Nothing here keeps
its target alive, or checks it.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.np import arrayobj

from .intrinsics import I64, intrinsic
from .support import private_api


def caller(signature: Any) -> Any:
    """An intrinsic `call(address, (argument, ...))` for C functions of this signature.

    Numbers are converted as usual, and an array stands for the pointer to its data.
    """

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            values = cgutils.unpack_tuple(builder, args[1])
            for k, (kind, wanted) in enumerate(zip(arguments, signature.args, strict=True)):
                if isinstance(kind, types.Array):
                    data = context.make_array(kind)(context, builder, values[k]).data
                    values[k] = builder.bitcast(data, context.get_value_type(wanted))
                else:
                    values[k] = context.cast(builder, values[k], kind, wanted)
            result = context.get_value_type(signature.return_type)
            function_type = ir.FunctionType(result, [value.type for value in values])
            return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

        return signature.return_type(types.uint64, arguments), generate

    return call


@intrinsic
def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The C-contiguous array at an address or pointer: `array_at(address, (n,), np.float64)`.

    `dtype` may also be a global np.dtype, structured or not.
    """
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        lengths = cgutils.unpack_tuple(builder, args[1])
        strides = [I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = convert(args[0], array.data.type)
        arrayobj.populate_array(array, data, lengths, strides, strides[-1], meminfo=None)
        return array._getvalue()

    return kind(address, types.UniTuple(types.intp, len(shape)), dtype), generate


@intrinsic
def read_only(_: Any, array: Any) -> Any:
    """The same array, for code that must not write to it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, args[0])

    return array.copy(readonly=True)(array), generate


GENERATOR = types.NumPyRandomGeneratorType("generator")


@intrinsic
def generator_at(_: Any, generator: Any, bit_generator: Any) -> Any:
    """A np.random.Generator as Numba sees it, from its address and that of its C `bitgen_t`."""

    @private_api("a Generator cannot be passed to compiled code")
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"))
        words = builder.inttoptr(args[1], I64.as_pointer())
        members = "state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double"
        for k, member in enumerate(members):
            setattr(bits, member, builder.load(builder.gep(words, [I64(k)])))
        whole = context.make_helper(builder, GENERATOR)
        whole.bit_generator = bits._getvalue()
        whole.parent = builder.inttoptr(args[0], cgutils.voidptr_t)
        return whole._getvalue()

    return GENERATOR(types.uint64, types.uint64), generate
