# The addresses of all arrays of one call, in the order that `Store` expects.

cdef enum:
    ACTION, REWARD, TERMINATED, TRUNCATED, DISCOUNT, INDEX, WEIGHT
    OBS  # one column for each part of an observation, then as many for the next observation


cdef void* kept_data(list owner, cnp.ndarray array) except NULL:
    owner.append(array)
    return cnp.PyArray_DATA(array)


@cython.final
cdef class CallArrays:
    """The arrays of one call at a time. It holds references to them until `release`."""

    cdef object layout
    cdef tuple fields
    cdef list held, scratch
    cdef char** data
    cdef Py_ssize_t n_parts
    cdef bint keyed

    def __cinit__(self, layout, tuple fields):
        self.layout, self.fields, self.held = layout, fields, [None] * len(fields)
        self.n_parts, self.keyed = len(layout.obs), layout.keyed
        self.scratch = [
            np.empty(layout.n_envs * (<FastField>field).n_bytes, np.uint8) for field in fields
        ]
        self.data = <char**>kept_data(self.scratch, np.zeros(len(fields), np.intp))

    cdef inline CallArrays release(self):
        cdef Py_ssize_t column
        for column in range(len(self.held)):
            if PyList_GET_ITEM(self.held, column) != <PyObject*>None:
                self.held[column] = None
        return self

    cdef inline dict parts(self, name, value):
        """An observation that has exactly the buffer's keys."""
        cdef Py_ssize_t part
        if PyDict_CheckExact(value) and len(<dict>value) == self.n_parts:
            for part in range(self.n_parts):
                if (<FastField>self.fields[OBS + part]).key not in <dict>value:
                    break
            else:
                return <dict>value
        return self.layout.split(name, value)

    cdef int read(self, Py_ssize_t column, name, value, Py_ssize_t steps) except -1:
        cdef FastField field = <FastField>self.fields[column]
        cdef char* scratch = <char*>cnp.PyArray_DATA(<cnp.ndarray>self.scratch[column])
        cdef char* data = field.find(value, steps, scratch)
        if not data:
            value = field.spec.as_array(name, value)
            data = field.find(value, steps, scratch)
        if not data:
            time = () if steps == ONE_STEP else (steps,)
            value = field.spec.convert(name, value, time, field.n_envs)
            data = field.find(value, steps, scratch)
        if not data:
            raise RuntimeError(f"{name} changed while it was being read")
        self.data[column] = data
        if cnp.PyArray_CheckExact(value):
            self.held[column] = value
        return 0

    cdef inline int read_obs(self, Py_ssize_t first, name, value, Py_ssize_t steps) except -1:
        cdef Py_ssize_t column
        if not self.keyed:
            return self.read(first, name, value, steps)
        cdef dict parts = self.parts(name, value)
        for column in range(first, first + self.n_parts):
            self.read(column, name, parts[(<FastField>self.fields[column]).key], steps)
        return 0

    cdef inline int read_all(
        self, obs, action, reward, next_obs, terminated, truncated, Py_ssize_t steps, bint plural
    ) except -1:
        self.read_obs(OBS, "obs", obs, steps)
        self.read(ACTION, "actions" if plural else "action", action, steps)
        self.read(REWARD, "rewards" if plural else "reward", reward, steps)
        self.read_obs(OBS + self.n_parts, "next_obs", next_obs, steps)
        self.read(TERMINATED, "terminated", terminated, steps)
        self.read(TRUNCATED, "truncated", truncated, steps)
        return 0

    cdef inline bint has_env_axis(self, bint single) noexcept:
        cdef PyObject* flags = PyList_GET_ITEM(self.held, TERMINATED)
        return flags != <PyObject*>None and cnp.PyArray_NDIM(<cnp.ndarray>flags) > (not single)

    cdef bytes obs_bytes(self, bint next_obs, Py_ssize_t row):
        """One row's observation, or its next one, with the parts of a dict joined."""
        cdef Py_ssize_t column, size, first = OBS + self.n_parts * next_obs
        cdef bytes joined = b""
        for column in range(first, first + self.n_parts):
            size = (<FastField>self.fields[column]).n_bytes
            joined += self.data[column][row * size : (row + 1) * size]
        return joined

    cdef inline object aliased(self):
        """A part of the observation that lies in the same memory as that of the next one."""
        cdef Py_ssize_t column
        for column in range(OBS, OBS + self.n_parts):
            if same_memory(self.held[column], self.held[column + self.n_parts]):
                return self.held[column]
        return None

    cdef object target(self, Py_ssize_t column, name, out, BatchShape* batch, bint fresh):
        """The array that a column of a batch is written into: a new one if `fresh`, else `out`."""
        cdef FastField field = <FastField>self.fields[column]
        if fresh:
            out = field.new_batch(batch)
        elif not field.can_hold_batch(out, batch):
            out = field.spec.output(name, out, [batch.dims[axis] for axis in range(batch.ndim)])
            if not field.can_hold_batch(out, batch):
                raise RuntimeError(f"{name} changed while it was being checked")
        self.held[column], self.data[column] = out, <char*>cnp.PyArray_DATA(out)
        return out

    cdef object target_obs(self, Py_ssize_t first, name, out, BatchShape* batch, bint fresh):
        cdef Py_ssize_t column
        if not self.keyed:
            return self.target(first, name, out, batch, fresh)
        cdef dict given = {} if fresh else self.parts(name, out), result = {}
        for column in range(first, first + self.n_parts):
            key = (<FastField>self.fields[column]).key
            result[key] = self.target(column, name, given.get(key), batch, fresh)
        return result


cdef inline bint same_memory(a, b) noexcept:
    """Whether two arrays start at the same address. Either may be None."""
    if a is not None and b is not None:
        return cnp.PyArray_DATA(<cnp.ndarray>a) == cnp.PyArray_DATA(<cnp.ndarray>b)
    return False
