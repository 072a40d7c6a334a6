# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, binding=False
"""Record the outcomes of a model's function that is plain Python."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t

from itertools import islice

cdef uint32_t END = 0xFFFFFFFE  # as in numbering.py

cpdef enum:
    OK, FINISHED, NO_ACTION, ENDLESS, MALFORMED, OUTSIDE


cdef bint is_plain(label):
    """Whether a label surely holds none of NumPy's scalars."""
    if type(label) is not tuple:
        return type(label) in (int, str, float, bool)
    for part in <tuple>label:
        if not is_plain(part):
            return False
    return True


@cython.final
cdef class Recorder:
    """Calls `outcomes` for the states of an iterable, and writes a row for each pair to `arrays`.

    `actions` is a list, or a function of the state. If `position` is None, `states` is a list, to
    which new states are appended. Otherwise it gives a state's number, or −1 if it has none.
    `plain` replaces NumPy's scalars in a state. The arrays must have room for `fill` rows, and for
    `fill + longest` outcomes.

    After a fault, `state`, `action` and `outcome` are those under way, unless it `is_listing` the
    state's actions. `row_states` and `row_actions` have the labels of the rows, and `counts` the
    number of actions of each state that was begun.
    """

    cdef object outcomes, actions, states, position, plain, unvisited
    cdef dict numbers
    cdef list allowed
    cdef uint32_t[::1] first, successor
    cdef double[::1] probability, reward
    cdef Py_ssize_t fill, longest, next_action
    cdef readonly object state, action, outcome
    cdef readonly bint is_listing
    cdef readonly list row_states, row_actions, counts

    def __init__(self, outcomes, actions, states, position, plain, arrays, fill, longest):
        self.outcomes, self.actions, self.states = outcomes, actions, states
        self.position, self.plain, self.unvisited, self.allowed = position, plain, iter(states), []
        self.numbers = {} if position else {state: k for k, state in enumerate(states)}
        self.first, self.probability, self.reward, self.successor = arrays
        self.fill, self.longest, self.first[0] = fill, longest, 0

    def record(self, Py_ssize_t most_rows):
        """Overwrite the arrays with the next rows. Return OK if more may follow."""
        cdef Py_ssize_t row, at = 0
        cdef int code
        self.row_states, self.row_actions, self.counts = [], [], []
        for row in range(min(most_rows, self.fill)):
            if self.next_action == len(self.allowed):
                code = self.begin_state()
                if code != OK:
                    return code
            self.action = self.allowed[self.next_action]
            self.next_action += 1
            for outcome in self.outcomes(self.state, self.action):
                if at - self.first[row] == self.longest:
                    return ENDLESS
                try:
                    code = self.read(outcome if type(outcome) is tuple else tuple(outcome), at)
                except (TypeError, ValueError, OverflowError):
                    code = MALFORMED
                if code != OK:
                    self.outcome = outcome
                    return code
                at += 1
            self.first[row + 1] = at
            self.row_states.append(self.state)
            self.row_actions.append(self.action)
            if at >= self.fill:
                break
        return OK

    cdef int begin_state(self) except -1:
        self.state, self.next_action = next(self.unvisited, self), 0
        if self.state is self:
            return FINISHED
        if type(self.actions) is list:
            self.allowed = self.actions
            return OK
        self.is_listing = True
        self.allowed = list(islice(self.actions(self.state), self.longest + 1))
        if not 0 < len(self.allowed) <= self.longest:
            return ENDLESS if self.allowed else NO_ACTION
        self.is_listing = False
        self.counts.append(len(self.allowed))
        return OK

    cdef inline int read(self, tuple outcome, Py_ssize_t at) except -1:
        cdef bint terminated = False
        cdef PyObject* known
        cdef long long number
        if len(outcome) == 4:
            terminated = outcome[3]
            if outcome[3] is not True and outcome[3] is not False and outcome[3] not in (0, 1):
                return MALFORMED
        elif len(outcome) != 3:
            return MALFORMED
        self.probability[at], self.reward[at], self.successor[at] = outcome[0], outcome[2], END
        if self.probability[at] > 0 and not terminated:
            known = PyDict_GetItemWithError(self.numbers, outcome[1])
            number = <object>known if known != NULL else self.add(outcome[1])
            if number < 0:
                return OUTSIDE
            self.successor[at] = number
        return OK

    cdef add(self, state):
        if not is_plain(state):
            state = self.plain(state)
        if self.position is not None:
            number = self.position(state)
        else:
            number = len(self.states)
            (<list>self.states).append(state)
        self.numbers[state] = number
        return number
