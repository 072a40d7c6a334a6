# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=False, initializedcheck=False
"""A fast path for an agent's `act` and `observe`, through the function pointers that C calls.

It reads the usual forms of input itself. Any other call goes to the general methods in Python,
which check and encode the arguments, and then come back through the `_encoded` methods here.
So does a call that the kernel refuses, if the agent's `_refuse` returns in place of raising.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.tuple cimport PyTuple_Check, PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int32_t, int64_t, intptr_t, uint8_t, uint32_t, uint64_t

import numpy as np

cnp.import_array()

cdef extern from "fastrl.h":
    enum:
        FASTRL_GREEDY, FASTRL_END_ONLY, FASTRL_CHECK_ONLY, FASTRL_BAD_STATE, FASTRL_BAD_MASK
        FASTRL_DIVERGED

    ctypedef int32_t (*Act "fastrl_act_function")(
        const void*, int64_t, const uint8_t*, int64_t, int64_t
    ) noexcept nogil
    ctypedef int32_t (*Observe "fastrl_observe_function")(
        const void*, int64_t, int64_t, double, int64_t, int64_t, int64_t, double, const uint8_t*
    ) noexcept nogil
    ctypedef int32_t (*Read "fastrl_read_function")(
        const void*, int64_t, int64_t, int64_t, void*
    ) noexcept nogil

    ctypedef struct fastrl_learner:
        int64_t n_states, n_inputs, n_actions, n_envs
        const void* core
        Act act
        Observe observe
        const char** messages
        Read read

    int64_t fastrl_flags(bint terminated, bint truncated) nogil

include "reading.pxi"
include "labelled.pxi"

cdef enum Mode:
    RAW  # The arguments are the caller's own, and the general method explains a bad one.
    ENCODED
    CHECK_ONLY  # They are encoded, and nothing is learnt.


cdef inline bint is_retried(int64_t code, Mode mode) noexcept:
    return mode == RAW and FASTRL_BAD_MASK <= code <= FASTRL_BAD_STATE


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
    cdef bint direct  # Whether it is attached, and states and actions need no encoding.
    cdef public Labelling _labelling  # It is set if it is attached, and they are labels.
    cdef bint asks  # Whether actions come from a Python function.
    cdef bint follows_episodes
    cdef cnp.ndarray vectors, flags, stamps  # These are scratch space.
    cdef int64_t batches, loans
    cdef size_t borrower  # The thread that holds the loans.
    # A vector env's step with one of these flags goes to the general `observe`, which follows
    # autoreset modes. So does every call while `_after_end` is set.
    cdef public int _watched_ends
    cdef public bint _after_end
    cdef public bint _only_whole_steps  # Whether other rows without env_index are refused.
    cdef public bint _floats_are_labels  # Whether its model has labels, so 1.0 is no position.
    cdef public bint _met_reuse  # Whether one array has been both states of a transition.

    def _attach(
        self, sizes, size_t core, size_t act, size_t observe, size_t messages, follows, direct, asks
    ):
        """The caller keeps alive what the addresses point to."""
        cdef fastrl_learner* learner = &self.learner
        learner.n_states, learner.n_inputs, learner.n_actions, learner.n_envs = sizes
        self.vectors = np.empty(2 * learner.n_inputs)
        self.flags = np.empty(learner.n_actions, np.uint8)
        self.stamps = np.zeros(learner.n_envs, np.int64)
        learner.core, learner.act, learner.observe = <void*>core, <Act>act, <Observe>observe
        learner.messages, self.follows_episodes = <const char**>messages, follows
        self.direct, self.asks = direct, asks

    def _attach_reader(self, size_t read):
        self.learner.read = <Read>read

    def _lend(self):
        self.require_own()
        cdef Loan loan = Loan.__new__(Loan)
        loan.agent, self.borrower = self, PyThread_get_thread_ident()
        self.loans += 1
        return loan

    cdef inline int require_own(self) except -1:
        if self.loans and self.borrower != <size_t>PyThread_get_thread_ident():
            raise RuntimeError("this agent is in use in another thread; give each thread its own")

    def _require_own(self):
        self.require_own()

    def _detach(self):
        self.require_own()
        self.learner.core, self.direct, self._labelling = NULL, False, None

    def _struct_address(self):
        return <size_t>&self.learner

    @cython.binding(True)  # This lets the method take the docstring of the general one.
    def act(self, state, *, greedy=False, valid=None, env_index=None):
        self.require_own()
        if self.direct and not self.asks:
            action = self.try_act(state, greedy, valid, env_index, RAW)
            if action is None:
                action = self.try_act(
                    plainer_state(state), greedy, plainer(valid), plainer(env_index), RAW
                )
            if action is not None:
                return action
        elif self._labelling is not None:
            labelling = self._labelling
            number = self.act_labelled(labelling, state, greedy, valid, env_index)
            if number >= 0:
                return labelling.action(number)
        return self._general_act(state, greedy=greedy, valid=valid, env_index=env_index)

    @cython.binding(True)
    def observe(
        self, state, action, reward, next_state, terminated, truncated=False,
        *, next_valid=None, duration=1.0, env_index=None,
    ):
        self.require_own()
        if self._labelling is not None and not self._after_end and self.observe_labelled(
            self._labelling, state, action, reward, next_state, terminated, truncated,
            next_valid, duration, env_index,
        ):
            return
        # A policy function is asked about the next state after a truncation, or with a mask.
        cdef bint must_ask = self.asks and not (truncated is False and next_valid is None)
        cdef bint ended, reused = type(state) is not int and may_share_memory(state, next_state)
        if reused and not self._met_reuse and read_flag(terminated, &ended):
            reused = not ended
        if self.direct and not (must_ask or reused or self._after_end) and (
            self.try_observe(
                state, action, reward, next_state, terminated, truncated,
                next_valid, duration, env_index, RAW,
            )
            or self.try_observe(
                plainer_state(state), plainer(action), plainer(reward), plainer_state(next_state),
                plainer(terminated), plainer(truncated), plainer(next_valid), plainer(duration),
                plainer(env_index), RAW,
            )
        ):
            return
        self._general_observe(
            state, action, reward, next_state, terminated, truncated,
            next_valid=next_valid, duration=duration, env_index=env_index,
        )

    cdef inline int64_t act_labelled(
        self, Labelling labelling, state, greedy, valid, env_index
    ) except -2:
        """The action's number, or -1 with nothing changed. The general method says why."""
        cdef int64_t here, action = -1, env = 0, size = labelling.size()
        cdef uint8_t* mask
        cdef bint best
        if not (
            read_flag(greedy, &best)
            and self.read_valid(valid, &mask)
            and (env_index is None or read_index(env_index, &env))
        ):
            return -1
        if (here := labelling.number(state, not best)) >= 0:
            action = self.learner.act(self.learner.core, here, mask, env, best * FASTRL_GREEDY)
        if action < 0:
            labelling.truncate(size)
        return max(action, -1)

    cdef inline bint observe_labelled(
        self, Labelling labelling, state, action, reward, next_state, terminated, truncated, valid,
        duration, env_index,
    ) except -1:
        cdef int64_t here, there, code = -1, env = 0, size = labelling.size()
        cdef int64_t taken = labelling.action_number(action)
        cdef double gain, time
        cdef bint ended, cut
        cdef uint8_t* mask = NULL
        if not (
            taken >= 0
            and read_real(reward, &gain)
            and read_flag(terminated, &ended)
            and read_flag(truncated, &cut)
            and (ended or self.read_valid(valid, &mask))
            and read_real(duration, &time)
            and (not self._only_whole_steps if env_index is None else read_index(env_index, &env))
        ):
            return False
        here = labelling.number(state, True)
        there = here if ended else labelling.number(next_state, True)
        if here >= 0 and there >= 0:
            code = self.learner.observe(
                self.learner.core, here, taken, gain, there, fastrl_flags(ended, cut), env, time, mask
            )
        if code == FASTRL_DIVERGED:
            self._raise(code)
        if code:
            labelling.truncate(size)
        return code == 0

    def _act_encoded(self, state, greedy, valid, env_index):
        self.require_attached()
        action = self.try_act(state, greedy, valid, env_index, ENCODED)
        assert action is not None
        return action

    def _observe_encoded(self, rows, bint learns=True):
        self.require_attached()
        read = self.try_observe(
            rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6],
            1.0 if rows[7] is None else rows[7], rows[8], ENCODED if learns else CHECK_ONLY,
        )
        assert read

    def _end(self, int64_t env_index):
        self.require_attached()
        cdef fastrl_learner* learner = &self.learner
        return learner.observe(learner.core, 0, 0, 0, 0, FASTRL_END_ONLY, env_index, 1, NULL)

    cdef int require_attached(self) except -1:
        self.require_own()
        if not self.learner.core:
            self._compile()

    cdef inline bint read_position(self, object given, int64_t* value) except -1:
        return read_integer(given, value) if self._floats_are_labels else read_index(given, value)

    cdef inline bint read_state(self, object state, int64_t* value, int which) except -1:
        if self.learner.n_states:
            return self.read_position(state, value)
        cdef double* vector = <double*>self.vectors.data + which * self.learner.n_inputs
        value[0] = <intptr_t>vector
        return read_vector(state, vector, self.learner.n_inputs)

    cdef inline bint read_valid(self, object valid, uint8_t** mask) except -1:
        if valid is None:
            mask[0] = NULL
            return True
        mask[0] = <uint8_t*>self.flags.data
        return read_mask(valid, mask[0], self.learner.n_actions)

    cdef object try_act(self, state, greedy, valid, env_index, Mode mode):
        """The action or actions, or None if an argument has a form that this does not read."""
        cdef int64_t here, action, env = 0
        cdef uint8_t* mask
        cdef bint best
        if not read_flag(greedy, &best):
            return None
        if not (
            self.read_state(state, &here, 0)
            and self.read_valid(valid, &mask)
            and (env_index is None or read_index(env_index, &env))
        ):
            return self.act_rows(state, best * FASTRL_GREEDY, valid, env_index, mode)
        action = self.learner.act(self.learner.core, here, mask, env, best * FASTRL_GREEDY)
        if action >= 0:
            return action
        if not is_retried(action, mode):
            self._refuse(action, None, state=state, valid=valid, env_index=env_index)

    cdef object act_rows(self, state, int64_t flags, valid, env_index, Mode mode):
        cdef fastrl_learner* learner = &self.learner
        cdef Columns columns = Columns.__new__(Columns)
        cdef Column states, masks, envs
        if not (
            columns.states(state, &states, learner)
            and columns.masks(valid, &masks, learner.n_actions)
            and columns.envs(env_index, &envs, learner.n_envs)
        ):
            return None
        cdef cnp.ndarray actions = cnp.PyArray_EMPTY(1, &columns.n_rows, cnp.NPY_INT64, 0)
        cdef int64_t action, trial
        cdef cnp.npy_intp row
        for trial in (FASTRL_CHECK_ONLY, 0):
            for row in range(columns.n_rows):
                action = learner.act(
                    learner.core, state_at(&states, row, learner), <uint8_t*>at(&masks, row),
                    env_at(&envs, row), flags | trial,
                )
                if action < 0:
                    if not is_retried(action, mode):
                        self._refuse(action, row, state=state, valid=valid, env_index=env_index)
                    return None
                (<int64_t*>actions.data)[row] = action
        return actions

    cdef bint try_observe(
        self, state, action, reward, next_state, terminated, truncated, valid, duration, env_index,
        Mode mode,
    ) except -1:
        """False, with nothing learnt, if an argument has a form that this does not read."""
        cdef int64_t here, taken, code, flags, there = 0, env = 0
        cdef double gain, time
        cdef bint ended, cut
        cdef uint8_t* mask = NULL
        if not (
            self.read_position(action, &taken)
            and self.read_state(state, &here, 0)
            and read_real(reward, &gain)
            and read_flag(terminated, &ended)
            and read_flag(truncated, &cut)
            and (ended or (self.read_state(next_state, &there, 1) and self.read_valid(valid, &mask)))
            and read_real(duration, &time)
            and (env_index is None or read_index(env_index, &env))
        ):
            return self.observe_rows(
                (state, action, reward, next_state, terminated, truncated, valid, duration, env_index),
                mode,
            )
        if self._only_whole_steps and env_index is None and self.learner.n_envs > 1:
            return False
        if ended and not self.read_state(next_state, &there, 1):  # Replay keeps a final state.
            there = -1 if self.learner.n_states else 0
        flags = fastrl_flags(ended, cut) | (FASTRL_CHECK_ONLY if mode == CHECK_ONLY else 0)
        code = self.learner.observe(self.learner.core, here, taken, gain, there, flags, env, time, mask)
        if code and not is_retried(code, mode):
            self._refuse(
                code, None, state=state, action=action, next_state=next_state, next_valid=valid,
                env_index=env_index,
            )
        return code == 0

    cdef bint observe_rows(self, tuple given, Mode mode) except -1:
        """Every row is checked before the first is learnt."""
        cdef fastrl_learner* learner = &self.learner
        cdef Columns columns = Columns.__new__(Columns)
        cdef Column states, actions, rewards, next_states, ended, cut, masks, times, envs
        if not (
            columns.states(given[0], &states, learner)
            and columns.numbers(given[1], &actions, cnp.NPY_INT64)
            and columns.numbers(given[2], &rewards, cnp.NPY_FLOAT64)
            and columns.states(given[3], &next_states, learner)
            and columns.numbers(given[4], &ended, cnp.NPY_BOOL)
            and columns.numbers(given[5], &cut, cnp.NPY_BOOL)
            and columns.masks(given[6], &masks, learner.n_actions)
            and columns.numbers(given[7], &times, cnp.NPY_FLOAT64)
            and columns.envs(given[8], &envs, learner.n_envs)
        ):
            return False
        cdef bint whole_step = given[8] is None and columns.n_rows == learner.n_envs
        if given[8] is None and self._only_whole_steps and not whole_step:
            return False
        cdef bint lone = not (actions.stride or rewards.stride or ended.stride)
        if lone and mode == RAW and given[8] is None and learner.n_envs == 1:
            return False  # It may be one transition, whose states do not fit.
        if self.follows_episodes and not self.are_distinct(&envs, columns.n_rows):
            return False
        cdef int64_t code, trial, flags
        cdef cnp.npy_intp row
        for trial in (FASTRL_CHECK_ONLY, 0):
            for row in range(columns.n_rows if trial or mode != CHECK_ONLY else 0):
                flags = fastrl_flags(at(&ended, row)[0], at(&cut, row)[0])
                if whole_step and flags & self._watched_ends:
                    return False
                code = learner.observe(
                    learner.core, state_at(&states, row, learner), (<int64_t*>at(&actions, row))[0],
                    (<double*>at(&rewards, row))[0], state_at(&next_states, row, learner),
                    flags | trial, env_at(&envs, row), (<double*>at(&times, row))[0],
                    <uint8_t*>at(&masks, row),
                )
                if code:
                    if not is_retried(code, mode):
                        self._refuse(
                            code, row, state=given[0], action=given[1], next_state=given[3],
                            next_valid=given[6], env_index=given[8],
                        )
                    return False
        return True

    cdef bint are_distinct(self, Column* envs, cnp.npy_intp n_rows) except -1:
        """An env's second row could be checked only after its first had been learnt."""
        cdef int64_t env
        cdef int64_t* stamps = <int64_t*>self.stamps.data
        cdef cnp.npy_intp row
        self.batches += 1
        for row in range(n_rows):
            env = env_at(envs, row)
            if 0 <= env < self.learner.n_envs:
                if stamps[env] == self.batches:
                    self._refuse_repeat([env_at(envs, k) for k in range(row + 1)])
                    return False
                stamps[env] = self.batches
        return True
