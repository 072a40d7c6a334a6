# Readers of the usual forms of input. Each returns False for any other, and raises nothing itself.
# Rarer forms have functions of their own, so that the rest is short enough for C to inline.

cdef extern from *:
    """
    #define is_numpy_bool(x) PyArray_IsScalar(x, Bool)
    #define is_numpy_integer(x) (PyArray_IsScalar(x, Integer) && !PyArray_IsScalar(x, Timedelta))
    #define is_numpy_float(x) PyArray_IsScalar(x, Floating)
    """
    bint is_numpy_bool(object)
    bint is_numpy_integer(object)
    bint is_numpy_float(object)


cdef inline bint read_index(object given, int64_t* value) except -1:
    cdef int overflow
    if type(given) is int or is_numpy_integer(given):
        value[0] = PyLong_AsLongLongAndOverflow(given, &overflow)
        return not overflow
    return read_whole_float(given, value)


cdef bint read_whole_float(object given, int64_t* value) except -1:
    cdef double real
    if type(given) is float or is_numpy_float(given):
        real = given
        if not -2.0**62 < real < 2.0**62:
            return False
        value[0] = <int64_t>real
        return value[0] == real
    return False


cdef inline bint read_real(object given, double* value) except -1:
    if type(given) is not float:
        return read_other_real(given, value)
    value[0] = PyFloat_AS_DOUBLE(given)
    return True


cdef bint read_other_real(object given, double* value) except -1:
    cdef int64_t whole
    if is_numpy_float(given) or is_numpy_bool(given):
        value[0] = given
    elif read_index(given, &whole):
        value[0] = whole
    else:
        return False
    return True


cdef inline bint read_flag(object given, bint* value) except -1:
    value[0] = given is True
    return given is False or given is True or read_other_flag(given, value)


cdef bint read_other_flag(object given, bint* value) except -1:
    cdef int64_t whole
    if is_numpy_bool(given):
        value[0] = given
        return True
    if not read_index(given, &whole):
        return False
    value[0] = whole != 0
    return whole == 0 or whole == 1


cdef inline bint is_plain(object given, int ndim) noexcept:
    """A subclass, such as a masked array, may mean something else by its data."""
    return (
        cnp.PyArray_CheckExact(given)
        and cnp.PyArray_NDIM(<cnp.ndarray>given) == ndim
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>given)
    )


cdef object plainer(object given):
    """A list, tensor or column as an array, and one of no dimension as its number."""
    cdef cnp.ndarray array
    if not cnp.PyArray_CheckExact(given):
        if given is None or cnp.PyArray_Check(given) or cnp.PyArray_IsAnyScalar(given):
            return given
        try:
            array = np.asarray(given)
        except Exception:  # The general method meets it again, and explains it.
            return given
    else:
        array = given
    if not cnp.PyArray_ISNUMBER(array):
        return given
    return array if array.ndim else array[()]


cdef inline object plainer_state(object given):
    """A tuple is one state, so it must not become an array that reads as a batch."""
    return given if isinstance(given, tuple) else plainer(given)


cdef bint may_share_memory(object state, object next_state) except -1:
    """False only if an env cannot have written the one over the other."""
    if type(state) is int or type(state) is float or cnp.PyArray_IsAnyScalar(state):
        return False
    if cnp.PyArray_Check(state) and cnp.PyArray_Check(next_state):
        return (<cnp.ndarray>state).data == (<cnp.ndarray>next_state).data
    if state is next_state and type(state) is not tuple:
        return True
    if isinstance(state, (tuple, list)):
        if isinstance(next_state, (tuple, list)):
            for k in range(min(len(state), len(next_state))):
                if may_share_memory(state[k], next_state[k]):
                    return True
        return False
    state, next_state = plainer(state), plainer(next_state)  # These may be tensors.
    arrays = cnp.PyArray_Check(state) and cnp.PyArray_Check(next_state)
    return arrays and may_share_memory(state, next_state)


cdef object as_flags(cnp.ndarray given):
    """An array of booleans, or None unless it holds only zeros and ones."""
    cdef cnp.ndarray reals = cnp.PyArray_FROM_OTF(given, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray flags = cnp.PyArray_EMPTY(reals.ndim, reals.shape, cnp.NPY_BOOL, 0)
    cdef double* values = <double*>reals.data
    cdef cnp.npy_intp k
    for k in range(cnp.PyArray_SIZE(reals)):
        if values[k] != 0 and values[k] != 1:
            return None
        flags.data[k] = values[k] != 0
    return flags


cdef bint read_vector(object given, double* values, int64_t length) except -1:
    cdef int64_t k
    cdef cnp.ndarray array
    if is_plain(given, 1):
        array = <cnp.ndarray>given
        if cnp.PyArray_DIM(array, 0) != length:
            return False
        if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32:
            for k in range(length):
                values[k] = (<float*>cnp.PyArray_GETPTR1(array, k))[0]
        elif cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64:
            for k in range(length):
                values[k] = (<double*>cnp.PyArray_GETPTR1(array, k))[0]
        else:
            given = array.tolist()
        if given is array:
            return True
    if type(given) is not tuple and type(given) is not list:
        return length == 1 and read_real(given, values)
    if len(given) != length:
        return False
    for k in range(length):
        if not read_real(given[k], values + k):
            return False
    return True


cdef bint read_mask(object given, uint8_t* flags, int64_t length) except -1:
    cdef int64_t k
    cdef bint flag
    cdef cnp.ndarray array
    if is_plain(given, 1):
        array = <cnp.ndarray>given
        if cnp.PyArray_DIM(array, 0) == length and cnp.PyArray_TYPE(array) <= cnp.NPY_UINT8:
            for k in range(length):
                flags[k] = (<uint8_t*>cnp.PyArray_GETPTR1(array, k))[0]
                if flags[k] > 1:
                    return False
            return True
        given = array.tolist()
    if (type(given) is not tuple and type(given) is not list) or len(given) != length:
        return False
    for k in range(length):
        if not read_flag(given[k], &flag):
            return False
        flags[k] = flag
    return True


cdef struct Column:
    char* data  # It is NULL if the argument was not given.
    cnp.npy_intp stride  # It is 0 for one value that serves every row.
    int64_t lone  # This is room for that value.


cdef inline char* at(Column* column, cnp.npy_intp row) noexcept:
    return column.data + row * column.stride


cdef inline int64_t state_at(Column* column, cnp.npy_intp row, fastrl_learner* learner) noexcept:
    return (<int64_t*>at(column, row))[0] if learner.n_states else <intptr_t>at(column, row)


cdef inline int64_t env_at(Column* column, cnp.npy_intp row) noexcept:
    return (<int64_t*>at(column, row))[0] if column.data else row * column.stride


@cython.final
@cython.freelist(4)
cdef class Columns:
    """Reads the arrays of a batch, states first, and keeps their converted copies alive."""

    cdef list kept
    cdef cnp.npy_intp n_rows

    cdef bint array(self, given, Column* column, int kind, int64_t width) except -1:
        """With a `width` of 0 it has one axis."""
        if not is_plain(given, 2 if width else 1):
            return False
        cdef cnp.ndarray array = <cnp.ndarray>given
        if width and cnp.PyArray_DIM(array, 1) != width:
            return False
        if self.kept is None:
            self.kept, self.n_rows = [], cnp.PyArray_DIM(array, 0)
        if cnp.PyArray_DIM(array, 0) != self.n_rows:
            return False
        if cnp.PyArray_TYPE(array) != kind or not cnp.PyArray_IS_C_CONTIGUOUS(array):
            through = cnp.NPY_FLOAT64 if kind == cnp.NPY_BOOL else kind
            if not cnp.PyArray_CanCastSafely(cnp.PyArray_TYPE(array), through):
                return False
            if kind == cnp.NPY_INT64 and cnp.PyArray_ISBOOL(array):
                return False
            if kind != cnp.NPY_BOOL:
                array = cnp.PyArray_FROM_OTF(array, kind, cnp.NPY_ARRAY_IN_ARRAY)
            elif (array := as_flags(array)) is None:
                return False
            self.kept.append(array)
        column.data, column.stride = array.data, cnp.PyArray_ITEMSIZE(array) * max(width, 1)
        return True

    cdef bint states(self, given, Column* column, fastrl_learner* learner) except -1:
        if learner.n_states:
            return self.array(given, column, cnp.NPY_INT64, 0)
        return self.array(given, column, cnp.NPY_FLOAT64, learner.n_inputs)

    cdef bint numbers(self, given, Column* column, int kind) except -1:
        cdef bint flag
        if cnp.PyArray_Check(given):
            return self.array(given, column, kind, 0)
        column.data, column.stride = <char*>&column.lone, 0
        if kind == cnp.NPY_INT64:
            return read_index(given, &column.lone)
        if kind == cnp.NPY_FLOAT64:
            return read_real(given, <double*>column.data)
        if not read_flag(given, &flag):
            return False
        column.data[0] = flag
        return True

    cdef bint masks(self, given, Column* column, int64_t n_actions) except -1:
        column.data, column.stride = NULL, 0
        return given is None or self.array(given, column, cnp.NPY_BOOL, n_actions)

    cdef bint envs(self, given, Column* column, int64_t n_envs) except -1:
        """By default n_envs rows are one for each env, and any other rows are those of env 0."""
        column.data, column.stride = NULL, self.n_rows == n_envs
        return given is None or self.numbers(given, column, cnp.NPY_INT64)
