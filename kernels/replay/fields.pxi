# Reads the usual forms of an argument. The Python `Field` converts all others, or raises the error.

cdef enum:
    ONE_STEP = -1  # in place of a number of steps: the value has no time axis


cdef struct BatchShape:  # the leading axes of a batch
    cnp.npy_intp dims[32]
    int ndim
    Py_ssize_t size


cdef object FLOAT32 = np.float32, FLOAT64 = np.float64
cdef set NUMPY_INTEGERS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}


cdef inline bint is_contiguous(value) noexcept:
    """An ndarray in C order, aligned and in the machine's byte order."""
    return cnp.PyArray_CheckExact(value) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)


cdef inline bint has_type(array, int type_num) noexcept:
    cdef int kind = cnp.PyArray_TYPE(<cnp.ndarray>array)
    return kind == type_num or (  # `long` and `long long` are two types of one size
        cnp.PyTypeNum_ISINTEGER(kind)
        and cnp.PyTypeNum_ISINTEGER(type_num)
        and cnp.PyArray_EquivTypenums(kind, type_num)
    )


cdef inline bint is_plain(value, int type_num) noexcept:
    return is_contiguous(value) and has_type(value, type_num)


cdef inline bint all_finite(const float* values, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i
    cdef int finite = True
    for i in range(n):
        finite &= fabsf(values[i]) <= FLT_MAX
    return finite


@cython.final
cdef class FastField:
    """One array of a transition, such as the action or one key of the observation."""

    cdef object spec, key, scalar_type
    cdef cnp.dtype dtype
    cdef tuple shape
    cdef cnp.npy_intp dims[32]
    cdef int ndim, type_num
    cdef Py_ssize_t n_envs, n_items, itemsize, n_bytes  # the last three are per transition
    cdef bint whole, finite
    cdef int64_t lowest, highest

    def __cinit__(self, spec, Py_ssize_t n_envs):
        self.spec, self.key, self.n_envs, self.finite = spec, spec.key, n_envs, spec.finite
        self.dtype, self.shape, self.ndim = spec.dtype, spec.shape, len(spec.shape)
        for axis, length in enumerate(self.shape):
            self.dims[axis] = length
        self.scalar_type, self.type_num = spec.dtype.type, spec.dtype.num
        self.n_bytes, self.itemsize = spec.n_bytes, spec.dtype.itemsize
        self.n_items = self.n_bytes // self.itemsize
        self.whole = spec.dtype.kind in "biu"
        if self.whole:
            self.lowest, self.highest = spec.limits[0], min(spec.limits[1], INT64_MAX)

    cdef inline bint has_item_shape(self, cnp.npy_intp* dims, int ndim) noexcept:
        cdef int axis
        if ndim != self.ndim:  # () and (1,) stand for each other
            return ndim + self.ndim == 1 and self.n_items == 1 and (ndim == 0 or dims[0] == 1)
        for axis in range(ndim):
            if dims[axis] != self.dims[axis]:
                return False
        return True

    cdef inline bint has_shape(self, cnp.ndarray array, Py_ssize_t steps) noexcept:
        cdef cnp.npy_intp* dims = cnp.PyArray_DIMS(array)
        cdef int ndim = cnp.PyArray_NDIM(array)
        if steps != ONE_STEP:
            if ndim == 0 or dims[0] != steps:
                return False
            dims, ndim = dims + 1, ndim - 1
        if self.n_envs == 1 and self.has_item_shape(dims, ndim):
            return True
        return ndim > 0 and dims[0] == self.n_envs and self.has_item_shape(dims + 1, ndim - 1)

    cdef inline bint put_whole(self, char* to, int64_t value) noexcept:
        if not self.whole:  # every whole number up to 2**24 is a float32
            return -(1 << 24) <= value <= 1 << 24 and self.put_real(to, <double>value)
        if self.itemsize == 8:
            (<int64_t*>to)[0] = value
        elif self.itemsize == 4:
            (<uint32_t*>to)[0] = <uint32_t>value
        elif self.itemsize == 2:
            (<uint16_t*>to)[0] = <uint16_t>value
        else:
            (<uint8_t*>to)[0] = <uint8_t>value
        return self.lowest <= value <= self.highest

    cdef inline bint put_real(self, char* to, double value) noexcept:
        if self.type_num == cnp.NPY_FLOAT:
            (<float*>to)[0] = <float>value
            return fabs(value) <= FLT_MAX
        if self.type_num == cnp.NPY_DOUBLE:
            (<double*>to)[0] = value
            return True
        return (
            self.whole
            and fabs(value) < 2.0**63
            and <int64_t>value == value
            and self.put_whole(to, <int64_t>value)
        )

    cdef inline bint put_scalar(self, char* to, value) except -1:
        cdef int overflow = 0
        cdef int64_t whole
        if value is True or value is False:
            return self.put_whole(to, value is True)
        if type(value) is float or type(value) is FLOAT64:
            return self.put_real(to, PyFloat_AS_DOUBLE(value))
        if type(value) is self.scalar_type:
            cnp.PyArray_ScalarAsCtype(value, to)
            return True
        if type(value) is int or type(value) in NUMPY_INTEGERS:
            whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            return not overflow and self.put_whole(to, whole)
        return type(value) is FLOAT32 and self.put_real(to, value)

    cdef bint put_array(self, char* to, cnp.ndarray array) noexcept:
        """Cast one step's values. Returns False if one may not fit."""
        cdef void* source = cnp.PyArray_DATA(array)
        cdef int kind = cnp.PyArray_TYPE(array)
        cdef Py_ssize_t i, n = self.n_envs * self.n_items
        cdef bint fits = True
        if kind == cnp.NPY_DOUBLE and self.type_num == cnp.NPY_FLOAT:
            for i in range(n):
                (<float*>to)[i] = <float>(<double*>source)[i]
            return all_finite(<float*>to, n)
        for i in range(n):
            if kind == cnp.NPY_DOUBLE:
                fits &= self.put_real(to, (<double*>source)[i])
            elif kind == cnp.NPY_FLOAT:
                fits &= self.put_real(to, (<float*>source)[i])
            elif kind == cnp.NPY_INT64:
                fits &= self.put_whole(to, (<int64_t*>source)[i])
            elif kind == cnp.NPY_INT32:
                fits &= self.put_whole(to, (<int32_t*>source)[i])
            else:
                return False
            to += self.itemsize
        return fits

    cdef inline char* find(self, value, Py_ssize_t steps, char* scratch) except? NULL:
        """The value's bytes in the field's dtype, in place or in `scratch`; else NULL."""
        cdef char* data = scratch
        cdef Py_ssize_t n = self.n_envs * self.n_items
        if not cnp.PyArray_CheckExact(value):
            if not (steps == ONE_STEP and n == 1 and self.ndim <= 1):
                return NULL
            if not self.put_scalar(scratch, value):
                return NULL
        elif not (is_contiguous(value) and self.has_shape(<cnp.ndarray>value, steps)):
            return NULL
        elif has_type(value, self.type_num):
            data, n = <char*>cnp.PyArray_DATA(value), n * (1 if steps == ONE_STEP else steps)
        elif not (steps == ONE_STEP and self.put_array(scratch, <cnp.ndarray>value)):
            return NULL
        return NULL if self.finite and not all_finite(<float*>data, n) else data

    cdef cnp.ndarray new_batch(self, BatchShape* batch):
        cdef cnp.npy_intp dims[64]
        memcpy(dims, batch.dims, batch.ndim * sizeof(cnp.npy_intp))
        memcpy(dims + batch.ndim, self.dims, self.ndim * sizeof(cnp.npy_intp))
        return cnp.PyArray_SimpleNew(batch.ndim + self.ndim, dims, self.type_num)

    cdef bint can_hold_batch(self, value, BatchShape* batch) noexcept:
        if not (is_plain(value, self.type_num) and cnp.PyArray_ISWRITEABLE(value)):
            return False
        cdef cnp.npy_intp* dims = cnp.PyArray_DIMS(value)
        return (
            cnp.PyArray_NDIM(value) == batch.ndim + self.ndim
            and not memcmp(dims, batch.dims, batch.ndim * sizeof(cnp.npy_intp))
            and self.has_item_shape(dims + batch.ndim, self.ndim)
        )
