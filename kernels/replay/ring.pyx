# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=False
"""The replay ring buffer. It trusts its constructor's arguments, and checks those of each call."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_CheckExact
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pystate cimport PyThreadState
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, fabsf, pow
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcmp, memcpy, memset
from numpy.random cimport bitgen_t

import threading

import numpy as np

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* thread)

cnp.import_array()

include "copying.pxi"
include "lock.pxi"
include "fields.pxi"
include "columns.pxi"
include "frames.pxi"
include "store.pxi"
include "priorities.pxi"

cdef enum:
    SMALL_BATCH = 1 << 16  # Batches up to this many bytes need no check against the memory.

cdef enum Choice:
    UNIFORM, PROPORTIONAL, BY_INDEX, BY_SLOT

cdef object new_tuple = tuple.__new__


@cython.final
cdef class Ring:
    cdef object layout, batch_class, generator, growing
    cdef object last_aliased, last_bytes  # What `check_reuse` saw in the previous call.
    cdef bint reused
    cdef readonly object autoreset
    cdef bytearray due  # Scratch space for `check_reset_steps`.
    cdef tuple fields, row_fields  # With an axis of envs, and without.
    cdef readonly list blocks
    cdef CallArrays idle, idle_rows  # None while a call is using it.
    cdef LazyLock lock
    cdef Store store
    cdef PriorityTree tree  # None unless prioritized.
    cdef bitgen_t* rng
    cdef Py_ssize_t row_bytes
    cdef int64_t n_steps
    cdef public double gamma
    cdef double largest_batch  # In bytes.
    cdef bint discounted, declared, checking

    def __cinit__(self, layout, settings, state, records, generator, autoreset, batch_class):
        """Start from a checked `State`, whose frames and `latest` it uses in place."""
        self.layout, self.batch_class, self.generator = layout, batch_class, generator
        self.rng = bits_of(generator)
        self.fields = tuple([FastField(spec, layout.n_envs) for spec in layout.columns])
        self.row_fields = tuple([FastField(spec, 1) for spec in layout.columns])
        self.row_bytes = sum([spec.n_bytes for spec in layout.columns])
        self.n_steps, self.gamma = settings.n_steps, settings.gamma or 0
        self.discounted, self.declared = settings.gamma is not None, autoreset.mode is not None
        self.lock, self.growing, self.blocks = LazyLock(), threading.Lock(), []
        self.largest_batch = SMALL_BATCH
        self.follow(autoreset)
        resetting = autoreset.resetting if autoreset.mode == "NextStep" else None
        self.store, self.due = Store(layout, records, state, resetting), bytearray(layout.n_envs)
        for block in state.frames:
            self.attach(block)
        if self.store.pooled:
            self.store.count_references()
        if settings.priority_exponent is not None:
            self.tree = PriorityTree(self.store, settings.priority_exponent, state)

    def span(self):
        """The index of the oldest transition, and the index that the next one will get."""
        cdef PyThreadState* thread = self.lock.enter(0)
        cdef int64_t oldest = self.store.oldest, count = self.store.count
        self.lock.leave(thread)
        return oldest, count

    def masses(self):
        """The mass of each slot, as a view, and that of a new transition."""
        cdef PyThreadState* thread = self.lock.enter(0)
        self.tree.catch_up()
        self.lock.leave(thread)
        return self.tree.masses, self.tree.highest

    def clear(self):
        cdef PyThreadState* thread = self.lock.enter(0)
        self.drop_all()
        self.lock.leave(thread)
        self.last_aliased = None

    cdef void drop_all(self) noexcept nogil:
        self.store.oldest = self.store.count
        if self.tree is not None:
            self.tree.fill(0, min(self.store.count, self.store.capacity), 0)
            self.tree.highest = 1

    def end_episodes(self, cnp.ndarray envs):
        """Close the open episodes of an int64 array of envs, and return how many there were."""
        cdef const int64_t* chosen = int64_data(envs)
        cdef Py_ssize_t n = self.checked_envs(chosen, cnp.PyArray_SIZE(envs))
        cdef PyThreadState* thread = self.lock.enter(0)
        n = self.store.end_episodes(chosen, n)
        self.lock.leave(thread)
        return n

    cdef inline Py_ssize_t checked_envs(self, const int64_t* envs, Py_ssize_t n) except -1:
        if not all_within(envs, n, 0, self.store.n_envs):
            raise IndexError("env_index changed while it was being read")
        return n

    cdef inline CallArrays borrow_columns(self):
        cdef CallArrays columns = self.idle
        self.idle = None
        return CallArrays(self.layout, self.fields) if columns is None else columns

    cdef int attach(self, cnp.ndarray block) except -1:
        cdef char* start = <char*>cnp.PyArray_DATA(block)
        cdef Py_ssize_t n_frames = len(block)
        self.blocks.append(block)
        cdef PyThreadState* thread = self.lock.enter(0)
        cdef bint attached = self.store.pool.attach(start, n_frames)
        self.lock.leave(thread)
        if not attached:
            self.blocks.pop()
            raise MemoryError
        return 0

    def write(
        self, obs, action, reward, next_obs, terminated, truncated, Py_ssize_t steps=ONE_STEP
    ):
        """Append one step of all envs, or `steps` of them."""
        cdef CallArrays columns = self.borrow_columns()
        cdef bint single = steps == ONE_STEP
        columns.read_all(obs, action, reward, next_obs, terminated, truncated, steps, not single)
        if single:
            self.check_reuse(columns, NULL, self.store.n_envs)
        self.append(columns, NULL, 1 if single else steps, columns.has_env_axis(single))
        self.idle = columns.release()

    def write_from(self, envs, obs, action, reward, next_obs, terminated, truncated):
        """Append a row of env number `envs`, or a row for each of an int64 array of such numbers.

        No other thread may be able to change that array.
        """
        cdef bint single = type(envs) is int
        cdef int64_t env = envs if single else 0
        cdef const int64_t* chosen = <const int64_t*>&env if single else int64_data(envs)
        cdef Py_ssize_t n_rows = self.checked_envs(chosen, 1 if single else cnp.PyArray_SIZE(envs))
        cdef CallArrays columns = self.idle_rows
        self.idle_rows = None
        if columns is None:
            columns = CallArrays(self.layout, self.row_fields)
        cdef Py_ssize_t steps = ONE_STEP if single else n_rows
        columns.read_all(obs, action, reward, next_obs, terminated, truncated, steps, False)
        self.check_reuse(columns, chosen, n_rows)
        self.append(columns, chosen, n_rows, False)
        self.idle_rows = columns.release()

    cdef inline int append(
        self, CallArrays columns, const int64_t* envs, Py_ssize_t n_steps, bint env_axis
    ) except -1:
        """Check all rows, then store them. With `envs`, a step is one row of a named env."""
        cdef Store store = self.store
        cdef Py_ssize_t step = 0, n_rows = n_steps if envs else n_steps * store.n_envs
        cdef Py_ssize_t lacking = 2 * store.depth * n_rows - store.pool.n_spare
        cdef PyThreadState* thread
        if n_steps > 1 and store.pooled and lacking > 0:
            self.layout.require_frames(store.pool.n_frames + lacking, n_rows)
        if store.resetting:
            self.check_reset_steps(columns.data, envs, n_rows)
        # One env without an env axis is no vector env, unless a mode was declared.
        if self.checking and (env_axis or store.n_envs > 1 or self.declared):
            self.check_mode(columns, envs, n_rows)
        while True:
            thread = self.lock.enter(<double>n_rows * self.row_bytes)
            step = store.write(columns.data, envs, step, n_steps)
            self.lock.leave(thread)
            if step >= n_steps:
                return 0
            self.grow()

    cdef int check_reset_steps(self, char** data, const int64_t* envs, Py_ssize_t n_rows) except -1:
        """In NextStep mode, a row that should only reset its env cannot end an episode."""
        cdef char* due = self.due
        cdef Py_ssize_t row, env
        memcpy(due, self.store.resetting, self.store.n_envs)
        for row in range(n_rows):
            env = self.store.env_of(envs, row)
            if due[env] and ending_of(data, row):
                raise self.autoreset.no_reset_step(env)
            due[env] = ending_of(data, row)
        return 0

    cdef int check_mode(self, CallArrays columns, const int64_t* envs, Py_ssize_t n_rows) except -1:
        """Try the rows around episode ends on a copy of `autoreset`, and keep it if all pass."""
        trial = self.autoreset
        cdef bint any_end = trial.checks_resets
        cdef dict finals = trial.finals
        cdef Py_ssize_t row, env
        cdef uint32_t ending
        for row in range(n_rows):
            env, ending = self.store.env_of(envs, row), ending_of(columns.data, row)
            if ending == IS_TRUNCATED or (ending and any_end) or (finals and env in finals):
                if trial is self.autoreset:
                    trial = trial.copy()
                obs, next_obs = columns.obs_bytes(0, row), columns.obs_bytes(1, row)
                reward = (<float*>columns.data[REWARD])[row]
                flags = ending & IS_TERMINATED != 0, ending & IS_TRUNCATED != 0
                trial.follow_row(env, obs, reward, next_obs, *flags)
                any_end, finals = trial.checks_resets, trial.finals
                if not (any_end or trial.checks_finals):
                    break
        if trial is not self.autoreset:
            self.follow(trial)
        return 0

    cpdef follow(self, autoreset):
        """Use this `Autoreset` from now on. In NextStep mode its `resetting` must stay the same."""
        self.autoreset = autoreset
        self.checking = autoreset.checks_resets or autoreset.checks_finals

    cdef inline int check_reuse(
        self, CallArrays columns, const int64_t* envs, Py_ssize_t n_rows
    ) except -1:
        """Raise if, for the third call in a row, an env has overwritten `obs` with `next_obs`."""
        cdef PyThreadState* thread
        cdef bint breaks = False, reused
        aliased = columns.aliased()
        if aliased is not None:
            thread = self.lock.enter(0)
            breaks = self.store.breaks_episode(columns.data, envs, n_rows)
            self.lock.leave(thread)
        if breaks:
            contents = aliased.tobytes()
            reused = same_memory(aliased, self.last_aliased) and contents != self.last_bytes
            if reused and self.reused:
                raise ValueError(
                    "obs and next_obs are the same array, which changes between calls: the env "
                    "overwrites its observation. Copy obs before env.step, and clear() the buffer"
                )
            self.reused, self.last_bytes = reused, contents
        self.last_aliased = aliased if breaks else None
        return 0

    def sample(self, tuple shape, out, double beta, generator=None):
        """A batch, or None if nothing can be drawn. `generator` stands in for the ring's own."""
        cdef Choice choice = UNIFORM if self.tree is None else PROPORTIONAL
        cdef bitgen_t* rng = self.rng if generator is None else bits_of(generator)
        return self.read(choice, shape, NULL, out, self.n_steps, beta, rng)

    def take(self, cnp.ndarray indices, out):
        """The batch of some int64 indices, or None if one of them is not held."""
        shape = (<object>indices).shape
        return self.read(BY_INDEX, shape, int64_data(indices), out, self.n_steps, 0, NULL)

    def take_slots(self, cnp.ndarray slots, int64_t n_steps):
        """The batch of some int64 slots, written or not, or None if one is out of range."""
        return self.read(BY_SLOT, (<object>slots).shape, int64_data(slots), None, n_steps, 0, NULL)

    def windows(self, cnp.ndarray slots):
        """The slots in each given slot's n-step window, padded with −1, and their rewards."""
        cdef const int64_t* chosen = int64_data(slots)
        cdef Py_ssize_t n = cnp.PyArray_SIZE(slots)
        cdef cnp.ndarray steps = np.full((n, self.n_steps), NOTHING, np.int64)
        cdef cnp.ndarray rewards = np.zeros((n, self.n_steps), np.float32)
        cdef int64_t* step_data = <int64_t*>cnp.PyArray_DATA(steps)
        cdef float* reward_data = <float*>cnp.PyArray_DATA(rewards)
        cdef PyThreadState* thread = self.lock.enter(0)
        self.store.read_windows(step_data, reward_data, chosen, n, self.n_steps)
        self.lock.leave(thread)
        return steps, rewards

    cdef object read(
        self, Choice choice, tuple shape, const int64_t* given, out, int64_t n_steps, double beta,
        bitgen_t* rng,
    ):
        cdef BatchShape batch
        if len(shape) > 32:
            raise ValueError(f"the batch has {len(shape)} axes; expected at most 32")
        batch.ndim, batch.size = len(shape), 1
        cdef Py_ssize_t axis
        cdef double n_bytes = self.row_bytes
        for axis in range(batch.ndim):
            batch.dims[axis] = shape[axis]
            n_bytes *= batch.dims[axis]
        cdef bint fresh = out is None
        if fresh and n_bytes > self.largest_batch:
            self.layout.prepare_batches("indices" if given else "batch_size", n_bytes)
            self.largest_batch = n_bytes
        cdef tuple to = (None,) * 8 if fresh else <tuple>out
        cdef CallArrays columns = self.borrow_columns()
        columns.data[DISCOUNT] = NULL
        arrays = (
            columns.target_obs(OBS, "out.obs", to[0], &batch, fresh),
            columns.target(ACTION, "out.actions", to[1], &batch, fresh),
            columns.target(REWARD, "out.rewards", to[2], &batch, fresh),
            columns.target_obs(OBS + self.store.n_parts, "out.next_obs", to[3], &batch, fresh),
            columns.target(TERMINATED, "out.terminated", to[4], &batch, fresh),
            columns.target(DISCOUNT, "out.discounts", to[5], &batch, fresh)
            if self.discounted else None,
            columns.target(INDEX, "out.indices", to[6], &batch, fresh),
            columns.target(WEIGHT, "out.weights", to[7], &batch, fresh)
            if choice == PROPORTIONAL else None,
        )
        for axis in range(batch.ndim):  # Arrays of this shape exist, so it cannot overflow.
            batch.size *= batch.dims[axis]
        cdef PyThreadState* thread = self.lock.enter(n_bytes)
        cdef bint filled = self.fill(choice, columns.data, batch.size, given, n_steps, beta, rng)
        self.lock.leave(thread)
        self.idle = columns.release()
        if not filled:
            return None
        if fresh:
            return new_tuple(self.batch_class, arrays)
        if arrays[5] is None and to[5] is not None:  # It is left from another batch.
            out = out._replace(discounts=None)
        return out._replace(weights=None) if arrays[7] is None and to[7] is not None else out

    cdef bint fill(
        self, Choice choice, char** data, Py_ssize_t size, const int64_t* given,
        int64_t n_steps, double beta, bitgen_t* rng,
    ) noexcept nogil:
        cdef int64_t slots[CHUNK]
        cdef int64_t oldest = self.store.oldest, held = self.store.count - oldest
        cdef Py_ssize_t i, n, row = 0, oldest_slot = self.store.slot_of(oldest)
        if choice == PROPORTIONAL:
            self.tree.catch_up()
            if not self.tree.total() > 0:
                return False
        elif choice == UNIFORM and not held:
            return False
        elif choice == BY_INDEX and not all_within(given, size, oldest, oldest + held):
            return False
        while row < size:
            n = min(size - row, CHUNK)
            if choice == UNIFORM:
                for i in range(n):
                    slots[i] = self.store.wrap(
                        oldest_slot + <int64_t>(rng.next_double(rng.state) * held)
                    )
            elif choice == PROPORTIONAL:
                self.tree.draw(slots, n, rng)
                self.tree.weigh(<float*>data[WEIGHT] + row, slots, n, beta)
            else:
                # Checked in a copy, since the caller's array may overlap `out`.
                memcpy(slots, given + row, n * sizeof(int64_t))
                if choice == BY_INDEX:
                    for i in range(n):
                        slots[i] = self.store.slot_of(slots[i])
                if not all_within(slots, n, 0, self.store.capacity):
                    return False
            self.store.read(data, row, slots, n, n_steps, self.gamma)
            row += n
        return True

    def entrances(self):
        """The addresses of this ring, of its `gamma`, and of the functions in `entrances.pxi`.

        Those run without the GIL, so from now on every call takes the lock.
        """
        self.lock.share()
        return (
            <size_t><void*>self, <size_t>&self.gamma,
            <size_t>add_row, <size_t>end_episode, <size_t>draw_batch, <size_t>set_priorities,
        )

    cdef int64_t add_row(self, char** data, int64_t env) noexcept nogil:
        cdef int64_t index
        cdef bint written
        while True:
            self.lock.acquire()
            index, written = self.store.count, self.store.write(data, &env, 0, 1)
            self.lock.release()
            if written:
                return index
            with gil:
                if not self.try_growing():
                    return NOTHING

    cdef int grow(self) except -1:
        with self.growing:
            return self.attach(self.layout.more_frames(self.store.pool.n_frames))

    cdef bint try_growing(self) noexcept:
        try:
            self.grow()
        except (MemoryError, ValueError):
            return False
        return True

    def update_priorities(self, indices, priorities):
        """Return False, with nothing set, unless given valid arrays of one shape."""
        cdef bint single = is_plain(priorities, cnp.NPY_FLOAT)
        if not (
            is_plain(indices, cnp.NPY_INT64)
            and (single or is_plain(priorities, cnp.NPY_DOUBLE))
            and cnp.PyArray_SAMESHAPE(<cnp.ndarray>indices, <cnp.ndarray>priorities)
        ):
            return False
        cdef const int64_t* chosen = int64_data(indices)
        cdef Floats values = Floats(cnp.PyArray_DATA(<cnp.ndarray>priorities), single)
        cdef Py_ssize_t n = cnp.PyArray_SIZE(<cnp.ndarray>indices)
        cdef PyThreadState* thread = self.lock.enter(<double>n * LINE)
        cdef bint good = self.tree.update(chosen, values, n)
        self.lock.leave(thread)
        return good


include "entrances.pxi"


cdef inline bitgen_t* bits_of(generator) except NULL:
    return <bitgen_t*>PyCapsule_GetPointer(generator.capsule, "BitGenerator")


cdef inline const int64_t* int64_data(cnp.ndarray array) except NULL:
    if not is_plain(array, cnp.NPY_INT64):
        raise TypeError("expected a contiguous int64 array")
    return <int64_t*>cnp.PyArray_DATA(array)
