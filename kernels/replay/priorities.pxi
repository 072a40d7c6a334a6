# A sum tree whose nodes each fill one cache line. A batch moves through it level by level, so
# that its cache misses overlap. Sums are recomputed from their children, so they cannot drift.

cdef enum:
    FAN = 8
    MOST_LEVELS = 24


cdef struct Floats:
    const void* data
    bint single  # float32, not float64


cdef inline double float_at(Floats values, Py_ssize_t i) noexcept nogil:
    return (<float*>values.data)[i] if values.single else (<double*>values.data)[i]


cdef inline bint is_priority(double value) noexcept nogil:
    return (value >= 0) & (value <= FLT_MAX)  # so that no sum overflows


@cython.final
cdef class PriorityTree:
    """Level 0 holds each slot's mass: its priority to the power of the exponent."""

    cdef Store store
    cdef cnp.ndarray memory, masses
    cdef double* sums[MOST_LEVELS]
    cdef double* least[MOST_LEVELS]  # the smallest mass above 0 under each node, from level 1 on
    cdef Py_ssize_t widths[MOST_LEVELS]
    cdef int top
    cdef double exponent, highest  # `highest` is the mass of a new transition
    cdef int64_t count  # transitions that have been given a mass

    def __cinit__(self, Store store, double exponent, state):
        cdef Py_ssize_t capacity = store.capacity
        self.store, self.count = store, store.count
        self.exponent, self.highest, self.widths[0] = exponent, state.highest_mass, capacity
        padded = [(capacity + FAN - 1) // FAN * FAN]
        while self.top == 0 or self.widths[self.top] > 1:
            self.top += 1
            self.widths[self.top] = padded[self.top - 1] // FAN
            padded.append((self.widths[self.top] + FAN - 1) // FAN * FAN)
        self.memory = np.zeros(2 * sum(padded) - padded[0] + FAN)
        cdef double* start = <double*>cnp.PyArray_DATA(self.memory)
        cdef Py_ssize_t at = (-<size_t>start % LINE) // sizeof(double)
        self.masses = self.memory[at : at + capacity]
        for level, width in enumerate(padded):
            self.sums[level] = start + at
            at += width
            if level:
                self.memory[at : at + width] = INFINITY
                self.least[level] = start + at
                at += width
        self.masses[: len(state.masses)] = state.masses
        self.refresh(0, len(state.masses))

    cdef inline void recompute(self, int level, Py_ssize_t node) noexcept nogil:
        cdef double* s = self.sums[level - 1] + FAN * node
        cdef double least = INFINITY
        cdef int j
        self.sums[level][node] = ((s[0] + s[2]) + (s[4] + s[6])) + ((s[1] + s[3]) + (s[5] + s[7]))
        if level == 1:
            for j in range(FAN):
                least = min(least, s[j] if s[j] > 0 else INFINITY)
        else:
            for j in range(FAN):
                least = min(least, self.least[level - 1][FAN * node + j])
        self.least[level][node] = least

    cdef void refresh(self, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
        """Recompute the ancestors of a range of slots."""
        cdef int level
        cdef Py_ssize_t node
        for level in range(1, self.top + 1):
            begin, end = begin // FAN, (end + FAN - 1) // FAN
            for node in range(begin, end):
                self.recompute(level, node)

    cdef void fill(self, Py_ssize_t begin, Py_ssize_t end, double mass) noexcept nogil:
        cdef Py_ssize_t slot
        if begin < end:
            for slot in range(begin, end):
                self.sums[0][slot] = mass
            self.refresh(begin, end)

    cdef void catch_up(self) noexcept nogil:
        """Give new transitions their mass. Doing so only before a read keeps `add` fast."""
        cdef Py_ssize_t n = self.store.count - max(self.count, self.store.oldest)
        cdef Py_ssize_t begin = self.store.slot_of(self.store.count - n)
        self.fill(begin, min(begin + n, self.store.capacity), self.highest)
        self.fill(0, begin + n - self.store.capacity, self.highest)
        self.count = self.store.count

    cdef inline double total(self) noexcept nogil:
        return self.sums[self.top][0]

    cdef void draw(self, int64_t* slots, Py_ssize_t n, bitgen_t* rng) noexcept nogil:
        """Draw up to CHUNK slots, independently and in proportion to their masses."""
        cdef double rest[CHUNK]
        cdef double below[FAN]
        cdef double* sums
        cdef Py_ssize_t i, child
        cdef int level, j
        for i in range(n):
            slots[i], rest[i] = 0, rng.next_double(rng.state) * self.total()
        below[0] = 0
        for level in range(self.top - 1, -1, -1):
            for i in range(n):
                sums, child = self.sums[level] + FAN * slots[i], 0
                for j in range(1, FAN):
                    below[j] = below[j - 1] + sums[j - 1]
                    child += below[j] <= rest[i]
                while sums[child] == 0:  # rounding can overshoot the last child that has mass
                    child -= 1
                slots[i], rest[i] = FAN * slots[i] + child, rest[i] - below[child]
                if level:
                    prefetch(self.sums[level - 1] + FAN * slots[i])

    cdef void weigh(self, float* weights, int64_t* slots, Py_ssize_t n, double beta) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            weights[i] = <float>pow(self.least[self.top][0] / self.sums[0][slots[i]], beta)

    cdef bint update(self, const int64_t* indices, Floats priorities, Py_ssize_t n) noexcept nogil:
        """Set priorities. If any entry is invalid, set none and return False."""
        cdef Py_ssize_t i, done = 0
        cdef bint good = all_within(indices, n, 0, self.store.count)
        for i in range(n):
            good &= is_priority(float_at(priorities, i))
        self.catch_up()
        while good and done < n:
            self.update_chunk(indices, priorities, done, min(done + CHUNK, n))
            done += CHUNK
        return good

    cdef void update_chunk(
        self, const int64_t* indices, Floats priorities, Py_ssize_t begin, Py_ssize_t end
    ) noexcept nogil:
        """Set priorities, and ignore those of transitions that are gone."""
        cdef Py_ssize_t nodes[CHUNK]
        cdef double masses[CHUNK]
        cdef Py_ssize_t i, kept = 0
        cdef int64_t index
        cdef int level
        cdef double priority
        for i in range(begin, end):
            index, priority = indices[i], float_at(priorities, i)
            # Checked again, since another thread may write to the caller's array.
            if self.store.oldest <= index < self.store.count and is_priority(priority):
                nodes[kept] = self.store.slot_of(index)
                prefetch(self.sums[0] + nodes[kept])
                prefetch(self.least[1] + nodes[kept] // FAN)
                masses[kept] = pow(priority, self.exponent)
                kept += 1
        for i in range(kept):
            self.sums[0][nodes[i]] = masses[i]
            self.highest = max(self.highest, masses[i])
        for level in range(1, self.top + 1):
            if self.widths[level] <= kept:
                for i in range(self.widths[level]):
                    self.recompute(level, i)
                continue
            for i in range(kept):
                nodes[i] //= FAN
                self.recompute(level, nodes[i])
