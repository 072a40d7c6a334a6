# The fast path's view of states and actions that are labels. What it cannot read, it leaves to the
# general methods, which then say what is wrong.

cdef enum Kind:
    PLAIN  # Integers, text and tuples of them can be kept as they are.
    OTHER  # It must be checked before it is kept.
    UNREAD  # It is a batch, or has a float, which could equal an integer state.


cdef inline bint read_integer(object given, int64_t* value) except -1:
    return (type(given) is int or is_numpy_integer(given)) and read_index(given, value)


cdef inline PyObject* find(dict table, object key) except? NULL:
    """A borrowed value, or NULL if the key is absent or cannot be hashed."""
    try:
        return PyDict_GetItemWithError(table, key)
    except Exception:  # The general method meets it again, and explains it.
        return NULL


cdef inline bint is_constant(object state) noexcept:
    return PyTuple_Check(state) or type(state) is str or type(state) is int or type(state) is bytes


cdef Kind kind_of(object state) except *:
    if type(state) is int or type(state) is str or type(state) is bytes or type(state) is bool:
        return PLAIN
    if not PyTuple_Check(state):
        unread = isinstance(state, (float, list)) or is_numpy_float(state) or state is None
        return UNREAD if unread or cnp.PyArray_Check(state) else OTHER
    cdef Kind kind = PLAIN
    cdef Py_ssize_t k
    for k in range(PyTuple_GET_SIZE(state)):
        part = <object>PyTuple_GET_ITEM(state, k)
        if type(part) is not int and type(part) is not str and part is not None:
            kind = max(kind, kind_of(part))
    return kind


cdef inline uint64_t quick_hash(tuple state) except? 0:
    """A hash of a tuple of integers and text, in a third of Python's time. It is 0 for others."""
    cdef uint64_t mixed = 1
    cdef int overflow
    cdef PyObject* part
    cdef Py_ssize_t k
    for k in range(PyTuple_GET_SIZE(state)):
        part = PyTuple_GET_ITEM(state, k)
        if type(<object>part) is int:
            mixed += <uint64_t>PyLong_AsLongLongAndOverflow(<object>part, &overflow)
        elif type(<object>part) is str:
            mixed += <uint64_t>hash(<object>part)
        else:
            return 0
        mixed *= 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
    return mixed


cdef inline bint is_same(tuple state, object label) except -1:
    if not PyTuple_Check(label) or PyTuple_GET_SIZE(label) != PyTuple_GET_SIZE(state):
        return False
    cdef Py_ssize_t k
    for k in range(PyTuple_GET_SIZE(state)):
        if PyTuple_GET_ITEM(state, k) != PyTuple_GET_ITEM(label, k):
            return state == label
    return True


@cython.final
cdef class Labelling:
    """States go by `numbers` if their table grows, by `shape` if it has one, or else by number."""

    cdef dict numbers, action_numbers
    cdef list labels, actions  # Without `labels`, only the general methods add states.
    cdef object checked  # It returns a state as it is to be kept, or raises.
    cdef int64_t[::1] shape
    cdef int64_t width, room, blank_row
    # By a tuple's quick hash, the upper half of that hash and the tuple's number. Each is only a
    # guess, which is checked against `labels`, so no change of the states can make it wrong.
    cdef uint64_t[::1] guesses
    # A loop mostly passes one object as next_state, then to act, and then as state.
    cdef object last_state, last_action
    cdef int64_t last_number, last_action_number

    def __init__(self, actions=None, shape=None):
        self.last_number, self.guesses = -1, np.zeros(0, np.uint64)
        if actions is not None:
            self.actions = list(actions)
            self.action_numbers = {action: k for k, action in enumerate(self.actions)}
            self.last_action = self.actions[0]
        if shape is not None:
            self.shape, self.width = np.array(shape, np.int64), len(shape)

    def follow(self, dict numbers, list labels, checked, room, blank_row):
        """Call it whenever a growing table has changed in any other way than by this class."""
        self.numbers, self.labels, self.checked = numbers, labels, checked
        if blank_row != self.blank_row:
            self.guesses = np.zeros(2 << blank_row.bit_length(), np.uint64)
        self.room, self.blank_row = room, blank_row
        self.last_state, self.last_number = None, -1

    cdef inline int64_t size(self) noexcept:
        return 0 if self.labels is None else PyList_GET_SIZE(self.labels)

    cdef inline int64_t number(self, state, bint adds) except -2:
        """A state's number, or -1."""
        if state is self.last_state:
            return self.last_number
        cdef int64_t number
        if self.width:
            number = self.position(state)
        elif self.numbers is None:
            return number if read_integer(state, &number) and number >= 0 else -1
        elif type(state) is tuple:
            number = self.guess(<tuple>state, adds)
        else:
            number = self.look_up(state, adds)
        # A tensor that passes for an integer may change, and an unseen state may yet be added.
        if number >= 0 and (self.width or (number != self.blank_row and is_constant(state))):
            self.last_state, self.last_number = state, number
        return number

    cdef inline int64_t guess(self, tuple state, bint adds) except -2:
        cdef uint64_t entry, slot, probe, mixed = quick_hash(state)
        cdef uint64_t last_slot = self.guesses.shape[0] - 1
        cdef int64_t number
        if mixed == 0:
            return self.look_up(state, adds)
        for probe in range(8):
            slot = (mixed + probe) & last_slot
            if (entry := self.guesses[slot]) == 0:
                break
            number = <uint32_t>entry
            if (entry ^ mixed) >> 32 == 0 and number < self.size():
                if is_same(state, <object>PyList_GET_ITEM(self.labels, number)):
                    return number
        number = self.look_up(state, adds)
        if 0 <= number < self.size():
            self.guesses[slot] = mixed >> 32 << 32 | <uint64_t>number
        return number

    cdef int64_t look_up(self, state, bint adds) except -2:
        cdef Kind kind = kind_of(state)
        if kind == UNREAD:
            return -1
        cdef PyObject* found = find(self.numbers, state)
        if found is not NULL:
            return <object>found
        if self.labels is None or (adds and self.size() >= self.room):
            return -1
        if kind != PLAIN:
            try:
                state = self.checked("state", state)
            except TypeError:
                return -1
            if state in self.numbers:  # It came as a tensor, say, which has another hash.
                return self.numbers[state]
        if not adds:
            return self.blank_row
        self.numbers[state] = self.size()
        self.labels.append(state)
        return self.size() - 1

    cdef int truncate(self, int64_t size) except -1:
        while self.size() > size:
            del self.numbers[self.labels.pop()]
            self.last_state, self.last_number = None, -1

    cdef int64_t position(self, state) except -2:
        if not PyTuple_Check(state) or PyTuple_GET_SIZE(state) != self.width:
            return -1
        cdef int64_t k, part, position = 0
        for k in range(self.width):
            if not read_integer(<object>PyTuple_GET_ITEM(state, k), &part):
                return -1
            if not 0 <= part < self.shape[k]:
                return -1
            position = position * self.shape[k] + part
        return position

    cdef inline object action(self, int64_t number):
        if self.actions is None:
            return number
        self.last_action, self.last_action_number = self.actions[number], number
        return self.last_action

    cdef inline int64_t action_number(self, action) except -2:
        """An action's number, or -1."""
        cdef int64_t number
        if self.actions is None:
            return number if read_integer(action, &number) and number >= 0 else -1
        if action is self.last_action:
            return self.last_action_number
        cdef PyObject* found = find(self.action_numbers, action)
        return -1 if found is NULL else <object>found
