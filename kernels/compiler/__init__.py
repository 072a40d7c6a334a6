"""The only package that imports Numba or llvmlite, so that their private names stay in one place.

Other modules take Numba's public names from here.
"""

from numba import NumbaError, TypingError, config, from_dtype, typeof, types
from numba.extending import is_jitted, overload

from .support import private_api

with private_api("fastrl's compiler cannot be imported"):
    from . import callbacks, coerce, forking, packing, pointers, rounding, user_code
