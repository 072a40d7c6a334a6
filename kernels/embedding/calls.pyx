# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=False
"""`act` and `observe` from Python, through the same function pointers that C programs call.

This reads the usual forms of input itself. A subclass in Python cleans the others, and puts
faults into words.
"""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t

import numpy as np

cnp.import_array()

cdef extern from "fastrl.h":
    enum:
        FASTRL_GREEDY, FASTRL_TERMINATED, FASTRL_END_ONLY, FASTRL_CHECK_ONLY

    ctypedef int32_t (*Act "fastrl_act_function")(
        const void*, int64_t, const uint8_t*, int64_t, int64_t
    ) noexcept nogil
    ctypedef int32_t (*Observe "fastrl_observe_function")(
        const void*, int64_t, int64_t, double, int64_t, int64_t, int64_t, double, const uint8_t*
    ) noexcept nogil

    ctypedef struct fastrl_learner:
        int64_t n_states, n_inputs, n_actions, n_envs
        const void* core
        Act act
        Observe observe
        const char** messages

    int64_t fastrl_flags(bint terminated, bint truncated) nogil

include "reading.pxi"

cdef enum:
    UNREAD = -100  # in place of a fault: some argument has another form

cdef enum:
    UNTOLD, ONLY_BARE, SETTLED  # no transition went on; those that did had no mask; else


@cython.final
@cython.no_gc_clear
cdef class Loan:
    """While it lives, its agent refuses all threads but one, which may run without the GIL."""

    cdef Calls agent

    def __dealloc__(self):
        if self.agent is not None:
            self.agent.loans -= 1


cdef class Calls:
    cdef fastrl_learner learner
    cdef bint direct  # whether it is attached, and states and actions need no translation
    cdef bint links
    cdef cnp.ndarray vectors, flags, stamps  # scratch
    cdef int64_t batches, loans
    cdef size_t borrower  # the thread that has the loans
    cdef int masking  # what the calls so far say of the user's masks

    def _attach(self, sizes, size_t core, size_t act, size_t observe, size_t messages, links, direct):
        """The caller keeps alive what the addresses point to."""
        cdef fastrl_learner* learner = &self.learner
        learner.n_states, learner.n_inputs, learner.n_actions, learner.n_envs = sizes
        self.vectors = np.empty(2 * learner.n_inputs)
        self.flags = np.empty(learner.n_actions, np.uint8)
        self.stamps = np.zeros(learner.n_envs, np.int64)
        learner.core, learner.act, learner.observe = <void*>core, <Act>act, <Observe>observe
        learner.messages, self.links, self.direct = <const char**>messages, links, direct

    def _lend(self):
        self.require_own()
        cdef Loan loan = Loan.__new__(Loan)
        loan.agent, self.borrower = self, PyThread_get_thread_ident()
        self.loans += 1
        return loan

    cdef inline int require_own(self) except -1:
        if self.loans and self.borrower != <size_t>PyThread_get_thread_ident():
            raise RuntimeError("this agent is in use in another thread; give each thread its own")

    def _detach(self):
        self.require_own()
        self.learner.core, self.direct = NULL, False

    def _struct_address(self):
        return <size_t>&self.learner

    def act(self, state, *, greedy=False, valid=None, env_index=None):
        """act($self, state, *, greedy=False, valid=None, env_index=None)
--

An action of the agent's policy for one state, or an array of them for n states.

`greedy` takes the first best action instead, and draws no random number. `valid` is (A,) or
(n, A) flags for the actions that are allowed now."""
        self.require_own()
        if not self.direct:
            return self._act_translated(state, greedy, valid, env_index)
        return self.act_on(state, greedy, valid, env_index)

    def observe(
        self, state, action, reward, next_state, terminated, truncated=False,
        *, next_valid=None, duration=1.0, env_index=None,
    ):
        """observe($self, state, action, reward, next_state, terminated, truncated=False, *, \
next_valid=None, duration=1.0, env_index=None)
--

Learn from one transition, or from arrays of them in their order.

`action` is the one that was taken, whatever `act` said. `next_valid` flags the actions allowed in
`next_state`, and the discount is gamma ** duration. Each `env_index` has its own episode; for
arrays the default is 0 to n_envs - 1."""
        self.require_own()
        if not self.direct:
            self._observe_translated(
                state, action, reward, next_state, terminated, truncated,
                next_valid, duration, env_index,
            )
        else:
            self.observe_any(
                state, action, reward, next_state, terminated, truncated,
                next_valid, duration, env_index,
            )

    def _act(self, state, greedy, valid, env_index):
        """`act` on numbered states."""
        self.require_attached()
        return self.act_on(state, greedy, valid, env_index)

    def _observe(self, state, action, reward, reached, terminated, truncated, valid, duration, env):
        self.require_attached()
        self.observe_any(state, action, reward, reached, terminated, truncated, valid, duration, env)

    def _check_rows(self, tuple cleaned, bint single):
        self.require_attached()
        self.observe_rows(cleaned, single, False)

    def _end(self, int64_t env_index):
        self.require_attached()
        cdef fastrl_learner* learner = &self.learner
        return learner.observe(learner.core, 0, 0, 0, 0, FASTRL_END_ONLY, env_index, 1, NULL)

    cdef int require_attached(self) except -1:
        self.require_own()
        if not self.learner.core:
            self._compile()

    cdef inline bint read_state(self, object state, int64_t* value, int which) except -1:
        if self.learner.n_states:
            return read_index(state, value)
        cdef double* vector = <double*>self.vectors.data + which * self.learner.n_inputs
        value[0] = <intptr_t>vector
        return read_vector(state, vector, self.learner.n_inputs)

    cdef inline bint read_valid(self, object valid, uint8_t** mask) except -1:
        if valid is None:
            mask[0] = NULL
            return True
        mask[0] = <uint8_t*>self.flags.data
        return read_mask(valid, mask[0], self.learner.n_actions)

    cdef object act_on(self, state, greedy, valid, env_index, bint plain=False):
        cdef int64_t here, action, stream = 0
        cdef uint8_t* mask
        cdef bint best
        if valid is not None and self.masking == ONLY_BARE and read_flag(greedy, &best) and not best:
            self.masking = SETTLED
            self._warn_of_masks()
        if (
            self.read_state(state, &here, 0)
            and read_flag(greedy, &best)
            and self.read_valid(valid, &mask)
            and (env_index is None or read_index(env_index, &stream))
        ):
            action = self.learner.act(self.learner.core, here, mask, stream, best * FASTRL_GREEDY)
            if action < 0:
                self._refuse_act(action, None, state, greedy, valid, env_index)
            return action
        actions = self.act_rows(state, greedy, valid, env_index, False)
        if actions is None and not plain:
            return self.act_on(plainer(state), greedy, plainer(valid), plainer(env_index), True)
        if actions is None:
            single, given = self._cleaned_act(state, greedy, valid, env_index)
            actions = self.act_rows(given[0], given[1], given[2], given[3], single)
            assert actions is not None
            return actions.item() if single else actions
        return actions

    cdef object act_rows(self, state, greedy, valid, env_index, bint single):
        """None if an argument has another form."""
        cdef fastrl_learner* learner = &self.learner
        cdef Columns columns = Columns.__new__(Columns)
        cdef Column states, masks, streams
        cdef bint best
        if not (
            read_flag(greedy, &best)
            and columns.states(state, &states, learner)
            and columns.masks(valid, &masks, learner.n_actions)
            and columns.streams(env_index, &streams, learner.n_envs)
        ):
            return None
        cdef cnp.ndarray actions = cnp.PyArray_EMPTY(1, &columns.n_rows, cnp.NPY_INT64, 0)
        cdef int64_t action, trial
        cdef cnp.npy_intp row
        for trial in (FASTRL_CHECK_ONLY, 0):
            for row in range(columns.n_rows):
                action = learner.act(
                    learner.core, state_at(&states, row, learner), <uint8_t*>at(&masks, row),
                    stream_at(&streams, row), best * FASTRL_GREEDY | trial,
                )
                if action < 0:
                    self._refuse_act(action, None if single else row, state, greedy, valid, env_index)
                (<int64_t*>actions.data)[row] = action
        return actions

    cdef int observe_any(
        self, state, action, reward, reached, terminated, truncated, valid, duration, env_index,
        bint plain=False,
    ) except -1:
        cdef int64_t here, taken, code, there = 0, stream = 0
        cdef double gain, time
        cdef bint ended, cut
        cdef uint8_t* mask = NULL
        if (
            read_index(action, &taken)
            and self.read_state(state, &here, 0)
            and read_real(reward, &gain)
            and read_flag(terminated, &ended)
            and read_flag(truncated, &cut)
            and (ended or (self.read_state(reached, &there, 1) and self.read_valid(valid, &mask)))
            and read_real(duration, &time)
            and (env_index is None or read_index(env_index, &stream))
        ):
            code = self.learner.observe(
                self.learner.core, here, taken, gain, there, fastrl_flags(ended, cut), stream,
                time, mask,
            )
            if code == 0:
                self.note_mask(mask, ended)
                return 0
        else:
            code = UNREAD
        given = state, action, reward, reached, terminated, truncated, valid, duration, env_index
        if code != UNREAD:
            self._refuse_observe(code, None, given)
        elif self.observe_rows(given, False):
            pass
        elif not plain:
            self.observe_any(
                plainer(state), plainer(action), plainer(reward), plainer(reached),
                plainer(terminated), plainer(truncated), plainer(valid), plainer(duration),
                plainer(env_index), True,
            )
        else:
            single, given = self._cleaned_observe(*given)
            read = self.observe_rows(given, single)
            assert read

    cdef inline void note_mask(self, const void* mask, bint ended) noexcept:
        if not ended and self.masking != SETTLED:
            self.masking = SETTLED if mask else ONLY_BARE

    cdef bint observe_rows(self, tuple given, bint single, bint learns=True) except -1:
        """False if an argument has another form. Every row is checked before the first is learnt."""
        cdef fastrl_learner* learner = &self.learner
        cdef Columns columns = Columns.__new__(Columns)
        cdef Column states, actions, rewards, reached, ended, cut, masks, times, streams
        if not (
            columns.states(given[0], &states, learner)
            and columns.numbers(given[1], &actions, cnp.NPY_INT64)
            and columns.numbers(given[2], &rewards, cnp.NPY_FLOAT64)
            and columns.states(given[3], &reached, learner)
            and columns.numbers(given[4], &ended, cnp.NPY_BOOL)
            and columns.numbers(given[5], &cut, cnp.NPY_BOOL)
            and columns.masks(given[6], &masks, learner.n_actions)
            and columns.numbers(given[7], &times, cnp.NPY_FLOAT64)
            and columns.streams(given[8], &streams, learner.n_envs)
        ):
            return False
        if self.links:
            self.require_distinct(&streams, columns.n_rows, given[8])
        cdef int64_t code, trial, flags
        cdef cnp.npy_intp row
        for trial in (FASTRL_CHECK_ONLY, 0):
            for row in range(columns.n_rows if trial or learns else 0):
                flags = fastrl_flags(at(&ended, row)[0], at(&cut, row)[0])
                code = learner.observe(
                    learner.core, state_at(&states, row, learner), (<int64_t*>at(&actions, row))[0],
                    (<double*>at(&rewards, row))[0], state_at(&reached, row, learner),
                    flags | trial, stream_at(&streams, row), (<double*>at(&times, row))[0],
                    <uint8_t*>at(&masks, row),
                )
                if code:
                    self._refuse_observe(code, None if single else row, given)
                if not trial:
                    self.note_mask(masks.data, at(&ended, row)[0])
        return True

    cdef int require_distinct(self, Column* streams, cnp.npy_intp n_rows, env_index) except -1:
        """A row could else be checked only once the one before it had been learnt."""
        cdef int64_t stream
        cdef int64_t* stamps = <int64_t*>self.stamps.data
        cdef cnp.npy_intp row
        self.batches += 1
        for row in range(n_rows):
            stream = stream_at(streams, row)
            if 0 <= stream < self.learner.n_envs:
                if stamps[stream] == self.batches:
                    self._refuse_repeat(row, n_rows, env_index)
                stamps[stream] = self.batches
