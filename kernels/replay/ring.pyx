# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=False
"""The replay ring. It trusts its layout and its arrays, and nothing that a call passes in."""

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
from libc.stdlib cimport calloc, free, realloc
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

cpdef enum:  # faults of the caller's loop, which take several steps to show
    REUSED_ARRAY = 1
    STORED_RESET = 2
    LOST_FINAL_OBS = 3

cdef enum:
    EVIDENCE = 32  # episodes, all that there have been, that open as if an autoreset was missed
    SMALL_BATCH = 1 << 16  # bytes that any allocator has at hand

cdef enum Choice:
    UNIFORM, PROPORTIONAL, BY_INDEX, BY_SLOT

cdef object new_tuple = tuple.__new__


@cython.final
cdef class Ring:
    cdef object layout, batch_class, generator, growing, last_aliased, last_bytes
    cdef tuple fields, row_fields  # with an axis of envs, and without
    cdef readonly list blocks
    cdef readonly int fault  # until `clear`, it stops writing and sampling
    cdef CallArrays idle, idle_rows  # None while a call is using it
    cdef LazyLock lock
    cdef Store store
    cdef PriorityTree tree  # None unless prioritized
    cdef bitgen_t* rng
    cdef Py_ssize_t row_bytes, n_reuses
    cdef int64_t n_steps
    cdef public double gamma
    cdef double largest_batch  # bytes
    cdef bint discounted

    def __cinit__(
        self, layout, batch_class, generator, records, latest, blocks, count, oldest,
        n_steps, gamma, autoreset,
    ):
        self.layout, self.batch_class, self.generator = layout, batch_class, generator
        self.rng = <bitgen_t*>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
        self.fields = tuple([FastField(spec, layout.n_envs) for spec in layout.columns])
        self.row_fields = tuple([FastField(spec, 1) for spec in layout.columns])
        self.row_bytes = sum([spec.n_bytes for spec in layout.columns])
        self.n_steps, self.discounted, self.gamma = n_steps, gamma is not None, gamma or 0
        self.lock, self.growing, self.blocks = LazyLock(), threading.Lock(), []
        self.largest_batch = SMALL_BATCH
        self.store = Store(layout, records, latest, count)
        self.store.oldest, self.store.autoreset = oldest, autoreset
        for block in blocks:
            self.attach(block)
        if self.store.pooled:
            self.store.count_references()

    def prioritize(self, double exponent, masses, double highest):
        cdef PriorityTree tree = PriorityTree(self.store, exponent)
        tree.masses[: len(masses)], tree.highest = masses, highest
        tree.refresh(0, len(masses))
        self.tree = tree

    def span(self):
        """The oldest index that is held, and the next one to be given out."""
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
        self.fault = self.n_reuses = 0

    cdef void drop_all(self) noexcept nogil:
        self.store.oldest = self.store.count
        self.store.stored_resets = self.store.lost_finals = Tally(0, 0)
        if self.tree is not None:
            self.tree.fill(0, min(self.store.count, self.store.capacity), 0)
            self.tree.highest = 1

    def end_episodes(self, Py_ssize_t first=0, Py_ssize_t stop=INT64_MAX):
        """Those of the envs from `first` up to `stop`."""
        cdef PyThreadState* thread = self.lock.enter(0)
        self.store.end_episodes(max(first, 0), min(stop, self.store.n_envs))
        self.lock.leave(thread)

    cdef inline CallArrays borrow_columns(self):
        cdef CallArrays columns = self.idle
        self.idle = None
        return CallArrays(self.layout, self.fields) if columns is None else columns

    cdef inline void return_columns(self, CallArrays columns) noexcept:
        columns.release()
        self.idle = columns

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
        """Append one step, or `steps` of them. If an earlier call showed a fault, return that."""
        if self.fault:
            return self.fault
        cdef CallArrays columns = self.borrow_columns()
        cdef Store store = self.store
        cdef bint single = steps == ONE_STEP
        columns.read_all(obs, action, reward, next_obs, terminated, truncated, steps, not single)

        cdef Py_ssize_t step = 0, end = 1 if single else steps
        cdef int64_t n_breaks = store.n_breaks
        cdef bint vector = store.n_envs > 1 or columns.n_axes(TERMINATED) > (not single)
        cdef PyThreadState* thread
        if end > 1:
            self.require_room(end * store.n_envs)
        while True:
            thread = self.lock.enter(<double>end * store.n_envs * self.row_bytes)
            step = store.write(columns.data, step, end, vector)
            self.lock.leave(thread)
            if step >= end:
                break
            self.grow()

        self.watch(columns.aliased() if single and store.n_breaks > n_breaks else None)
        self.return_columns(columns)
        return 0

    def write_from(self, envs, obs, action, reward, next_obs, terminated, truncated):
        """Append a row of env number `envs`, or a row for each of an int64 array of such numbers.

        The array must be the call's own. If an earlier call showed a fault, return that.
        """
        if self.fault:
            return self.fault
        cdef Store store = self.store
        cdef bint single = type(envs) is int
        cdef int64_t env = envs if single else 0
        cdef const int64_t* chosen = <const int64_t*>&env if single else int64_data(envs)
        cdef Py_ssize_t row = 0, end = 1 if single else cnp.PyArray_SIZE(envs)
        if not all_within(chosen, end, 0, store.n_envs):
            raise IndexError(f"env_index is {envs}; expected 0 to {store.n_envs - 1}")
        cdef CallArrays columns = self.idle_rows
        self.idle_rows = None
        if columns is None:
            columns = CallArrays(self.layout, self.row_fields)
        cdef Py_ssize_t steps = ONE_STEP if single else end
        columns.read_all(obs, action, reward, next_obs, terminated, truncated, steps, False)

        cdef int64_t n_breaks = store.n_breaks
        cdef PyThreadState* thread
        if end > 1:
            self.require_room(end)
        while True:
            thread = self.lock.enter(<double>end * self.row_bytes)
            row = store.write_from(chosen, columns.data, row, end)
            self.lock.leave(thread)
            if row >= end:
                break
            self.grow()

        self.watch(columns.aliased() if store.n_breaks > n_breaks else None)
        columns.release()
        self.idle_rows = columns
        return 0

    cdef inline int require_room(self, Py_ssize_t n_rows) except -1:
        """Before the first row, since the pool cannot take back what it has overwritten."""
        cdef FramePool pool = self.store.pool
        cdef Py_ssize_t lacking = 2 * self.store.depth * n_rows - pool.n_spare
        if self.store.pooled and lacking > 0:
            self.layout.require_frames(pool.n_frames + lacking, n_rows)
        return 0

    cdef int grow(self) except -1:
        with self.growing:
            self.attach(self.layout.more_frames(self.store.pool.n_frames))
        return 0

    cdef inline int watch(self, aliased) except -1:
        """`aliased` is an array that was in both observations of a step which broke an episode."""
        if aliased is None:
            self.n_reuses = 0
        else:
            contents = aliased.tobytes()
            reused = same_memory(aliased, self.last_aliased) and contents != self.last_bytes
            self.n_reuses, self.last_bytes = self.n_reuses + 1 if reused else 0, contents
        self.last_aliased = aliased
        if self.n_reuses > 1:
            self.fault = REUSED_ARRAY
        elif is_evident(self.store.stored_resets):
            self.fault = STORED_RESET
        elif is_evident(self.store.lost_finals):
            self.fault = LOST_FINAL_OBS
        return 0

    def sample(self, tuple shape, out, double beta=0):
        """A batch, or None if nothing can be drawn."""
        if self.fault:
            return None
        cdef Choice choice = UNIFORM if self.tree is None else PROPORTIONAL
        return self.read(choice, shape, NULL, out, self.n_steps, beta)

    def take(self, cnp.ndarray indices, out):
        """The batch of some int64 indices, or None if one of them is not held."""
        return self.read(BY_INDEX, (<object>indices).shape, int64_data(indices), out, self.n_steps, 0)

    def take_slots(self, cnp.ndarray slots, int64_t n_steps):
        """The batch of some int64 slots, written or not, or None if one is out of range."""
        return self.read(BY_SLOT, (<object>slots).shape, int64_data(slots), None, n_steps, 0)

    def windows(self, cnp.ndarray slots):
        """The slots of the steps in each slot's n-step window, padded with −1, and their rewards."""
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
        self, Choice choice, tuple shape, const int64_t* given, out, int64_t n_steps, double beta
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
        for axis in range(batch.ndim):  # arrays of this shape exist, so it cannot overflow
            batch.size *= batch.dims[axis]
        cdef PyThreadState* thread = self.lock.enter(n_bytes)
        cdef bint filled = self.fill(choice, columns.data, batch.size, given, n_steps, beta)
        self.lock.leave(thread)
        self.return_columns(columns)
        if not filled:
            return None
        if fresh:
            return new_tuple(self.batch_class, arrays)
        if arrays[5] is None and to[5] is not None:  # left from another batch
            out = out._replace(discounts=None)
        return out._replace(weights=None) if arrays[7] is None and to[7] is not None else out

    cdef bint fill(
        self, Choice choice, char** data, Py_ssize_t size, const int64_t* given,
        int64_t n_steps, double beta,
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
                        oldest_slot + <int64_t>(self.rng.next_double(self.rng.state) * held)
                    )
            elif choice == PROPORTIONAL:
                self.tree.draw(slots, n, self.rng)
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

    def update_priorities(self, indices, priorities):
        """False, with nothing set, unless they are good int64 and float arrays of one shape."""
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


cdef inline bint is_evident(Tally tally) noexcept:
    return tally.n_suspects == tally.n_starts >= EVIDENCE


cdef inline const int64_t* int64_data(cnp.ndarray array) except NULL:
    if not is_plain(array, cnp.NPY_INT64):
        raise TypeError("expected a contiguous int64 array")
    return <int64_t*>cnp.PyArray_DATA(array)
