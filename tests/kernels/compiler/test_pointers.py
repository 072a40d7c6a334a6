import numpy as np
from numba import cfunc, njit, types

from fastrl.kernels.compiler.pointers import array_at, caller

PAIR = np.dtype([("count", "i8"), ("scale", "f8")])
SIGNATURE = types.float64(types.voidptr, types.CPointer(types.float64), types.int64)
call = caller(SIGNATURE)


def scaled_corner(pair, data, n):
    record = array_at(pair, (1,), PAIR)[0]
    record.count += 1
    return record.scale * array_at(data, (2, n), np.float64)[1, n - 1]


def test_a_kernel_calls_an_address_with_arrays_and_numbers():
    @njit
    def twice(address, pair, data):
        first = call(address, (pair, data, np.int32(3)))
        return first, call(address, (pair, data, 2))

    compiled = cfunc(SIGNATURE)(scaled_corner)
    pair, data = np.array([(0, 10.0)], PAIR), np.arange(6.0)
    assert twice(compiled.address, pair, data) == (50.0, 30.0)
    assert pair["count"] == 2
