# The records of a ring. Transition number `index` lies in slot `index % capacity`.

cpdef enum:  # the bits of a record's marks
    IS_TERMINATED = 1
    IS_TRUNCATED = 2
    LINK_SHIFT = 2  # the higher bits hold the distance to the episode's next record, or 0

cdef enum:
    NOTHING = -1  # in place of a slot or an index
    LONGEST_LINK = (1 << (32 - LINK_SHIFT)) - 1

cdef struct Header:  # the observation, the next one and the action follow it
    float reward
    uint32_t marks

cdef struct Windows:  # a chunk of sampled transitions, each of one step or more
    char* first[CHUNK]
    char* last[CHUNK]
    double returns[CHUNK]
    double discounts[CHUNK]
    Py_ssize_t n

cdef struct Part:  # one key of an observation, within one frame
    Py_ssize_t offset, size


cdef inline bint all_within(
    const int64_t* values, Py_ssize_t n, int64_t begin, int64_t end
) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint within = True
    for i in range(n):
        within &= (values[i] >= begin) & (values[i] < end)
    return within


cdef inline uint32_t ending_of(char** data, Py_ssize_t row) noexcept nogil:
    return IS_TERMINATED * (data[TERMINATED][row] != 0) | IS_TRUNCATED * (data[TRUNCATED][row] != 0)


@cython.final
cdef class Store:
    """A record holds its observations, or with a pool the numbers of their frames."""

    cdef list arrays  # those that the pointers below point into
    cdef FramePool pool
    cdef char* start
    cdef int64_t* latest  # for each env, the index of its last transition
    cdef Part* parts
    cdef uint32_t* frames  # those of the record that is being written
    cdef Py_ssize_t capacity, n_envs, n_parts, depth, stride, action_bytes
    cdef Py_ssize_t obs_at, next_obs_at, action_at
    cdef int64_t count, oldest  # the indices from `oldest` up to `count` can be sampled
    cdef Py_ssize_t head  # count % capacity
    cdef bint pooled
    cdef char* resetting  # in NextStep mode, the envs whose next row only resets them

    def __cinit__(self, layout, records, state, resetting):
        self.arrays, self.count, self.oldest = [], state.n_added, state.oldest
        self.start = <char*>kept_data(self.arrays, records)
        self.latest = <int64_t*>kept_data(self.arrays, state.latest)
        if resetting is not None:
            self.resetting = <char*>kept_data(self.arrays, resetting)
        self.capacity, self.stride = len(records), records.dtype.itemsize
        self.head = self.count % self.capacity
        self.n_envs, self.n_parts, self.depth = layout.n_envs, len(layout.obs), layout.frame_stack
        self.pooled, self.action_bytes = layout.pooled, layout.action.n_bytes
        self.obs_at, self.next_obs_at, self.action_at = [
            records.dtype.fields[name][1] for name in ("obs", "next_obs", "action")
        ]
        self.parts = <Part*>kept_data(self.arrays, np.zeros((self.n_parts, 2), np.intp))
        self.frames = <uint32_t*>kept_data(self.arrays, np.zeros(2 * self.depth, np.uint32))
        self.pool = FramePool()
        for part, spec in enumerate(layout.obs):
            self.parts[part] = Part(self.pool.frame_bytes, spec.n_bytes // self.depth)
            self.pool.frame_bytes += self.parts[part].size

    cdef inline Py_ssize_t env_of(self, const int64_t* envs, Py_ssize_t row) noexcept nogil:
        return envs[row] if envs else row % self.n_envs

    cdef inline char* record(self, Py_ssize_t slot) noexcept nogil:
        return self.start + slot * self.stride

    cdef inline Py_ssize_t wrap(self, Py_ssize_t slot) noexcept nogil:
        return slot - self.capacity if slot >= self.capacity else slot

    cdef inline Py_ssize_t slot_of(self, int64_t index) noexcept nogil:
        return self.wrap(self.head + self.capacity - (self.count - index))

    cdef inline int64_t index_of(self, Py_ssize_t slot) noexcept nogil:
        return self.count - self.capacity + self.wrap(slot + self.capacity - self.head)

    cdef inline Py_ssize_t last_slot(self, Py_ssize_t env) noexcept nogil:
        """The slot of an env's last transition, or NOTHING if other envs have overwritten it."""
        cdef int64_t index = self.latest[env]
        if index == NOTHING or self.count - index > min(self.capacity, LONGEST_LINK):
            return NOTHING
        return self.slot_of(index)

    cdef inline bint is_open(self, Py_ssize_t slot) noexcept nogil:
        """Whether a slot holds a transition that did not end its episode."""
        if slot == NOTHING:
            return False
        return not (<Header*>self.record(slot)).marks & (IS_TERMINATED | IS_TRUNCATED)

    cdef void count_references(self) noexcept nogil:
        cdef Py_ssize_t slot, j
        for slot in range(min(self.count, self.capacity)):
            for j in range(2 * self.depth):
                self.pool.retain((<uint32_t*>(self.record(slot) + self.obs_at))[j])
        self.pool.find_spare()

    # Writing. `obs` points at the columns of an observation's parts, and `at` counts their frames.

    cdef inline bint equals(self, const char* frame, char** obs, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t p
        for p in range(self.n_parts):
            if memcmp(
                frame + self.parts[p].offset, obs[p] + at * self.parts[p].size, self.parts[p].size
            ):
                return False
        return True

    cdef inline void put(self, char* frame, char** obs, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t p
        for p in range(self.n_parts):
            copy(frame + self.parts[p].offset, obs[p] + at * self.parts[p].size, self.parts[p].size)

    cdef inline bint follows(self, char* previous, char** obs, Py_ssize_t row) noexcept nogil:
        """Whether a row starts from the observation that an earlier record led to."""
        cdef uint32_t* frames = <uint32_t*>(previous + self.next_obs_at)
        cdef Py_ssize_t j
        if not self.pooled:
            return self.equals(previous + self.next_obs_at, obs, row)
        for j in range(self.depth):
            if not self.equals(self.pool.address(frames[j]), obs, row * self.depth + j):
                return False
        return True

    cdef void put_frames(
        self, char* record, char* previous, char** obs, Py_ssize_t row
    ) noexcept nogil:
        """Store both stacks, sharing the frames that sliding or padding repeats."""
        cdef uint32_t* frames = self.frames
        cdef Py_ssize_t j, at, depth = self.depth
        cdef char** source
        cdef bint slides
        for j in range(2 * depth):
            source, at = obs + self.n_parts * (j >= depth), row * depth + j % depth
            slides = depth <= j < 2 * depth - 1
            if j < depth and previous:
                frames[j] = (<uint32_t*>(previous + self.next_obs_at))[j]
            elif slides and self.equals(self.pool.address(frames[j - depth + 1]), source, at):
                frames[j] = frames[j - depth + 1]
            elif j and self.equals(self.pool.address(frames[j - 1]), source, at):
                frames[j] = frames[j - 1]
            else:
                frames[j] = self.pool.take()
                self.put(self.pool.address(frames[j]), source, at)
            self.pool.retain(frames[j])
        if self.count >= self.capacity:
            for j in range(2 * depth):
                self.pool.release((<uint32_t*>(record + self.obs_at))[j])
        memcpy(record + self.obs_at, frames, 2 * depth * sizeof(uint32_t))

    cdef bint breaks_episode(self, char** data, const int64_t* envs, Py_ssize_t n) noexcept nogil:
        """Whether a row does not start from the last observation of its env's open episode."""
        cdef Py_ssize_t row, slot
        for row in range(n):
            slot = self.last_slot(self.env_of(envs, row))
            if self.is_open(slot) and not self.follows(self.record(slot), data + OBS, row):
                return True
        return False

    cdef inline void write_row(self, char** data, Py_ssize_t row, Py_ssize_t env) noexcept nogil:
        cdef Header header = Header((<float*>data[REWARD])[row], ending_of(data, row))
        if self.resetting:  # The rule of `Autoreset`: the row after an episode's end is dropped.
            if self.resetting[env]:
                self.resetting[env], self.latest[env] = False, NOTHING
                return
            self.resetting[env] = header.marks != 0
        cdef char* record = self.record(self.head)
        cdef char* previous = NULL
        cdef Py_ssize_t link, slot = self.last_slot(env)
        if slot != NOTHING and self.follows(self.record(slot), data + OBS, row):
            previous = self.record(slot)
            if self.is_open(slot):
                link = self.wrap(self.head + self.capacity - slot)
                (<Header*>previous).marks = link << LINK_SHIFT
        if self.pooled:
            self.put_frames(record, previous, data + OBS, row)
        else:
            self.put(record + self.obs_at, data + OBS, row)
            self.put(record + self.next_obs_at, data + OBS + self.n_parts, row)
        copy(record + self.action_at, data[ACTION] + row * self.action_bytes, self.action_bytes)
        (<Header*>record)[0] = header
        self.latest[env], self.head = self.count, self.wrap(self.head + 1)
        self.count += 1
        self.oldest = max(self.oldest, self.count - self.capacity)

    cdef Py_ssize_t write(
        self, char** data, const int64_t* envs, Py_ssize_t step, Py_ssize_t end
    ) noexcept nogil:
        """Append whole steps while the pool has room, and return the first that was left out."""
        cdef Py_ssize_t k, width = 1 if envs else self.n_envs
        while step < end and not (self.pooled and self.pool.n_spare < 2 * self.depth * width):
            for k in range(width):
                self.write_row(data, step * width + k, envs[step] if envs else k)
            step += 1
        return step

    cdef Py_ssize_t end_episodes(self, const int64_t* envs, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, n_closed = 0
        for i in range(n):
            if self.is_open(self.last_slot(envs[i])):
                self.latest[envs[i]] = NOTHING
                n_closed += 1
        return n_closed

    # Reading

    cdef inline char* successor(self, char* record) noexcept nogil:
        """The record of the episode's next step, or NULL."""
        cdef Py_ssize_t link = (<Header*>record).marks >> LINK_SHIFT
        if not link:
            return NULL
        record += link * self.stride
        if record >= self.record(self.capacity):
            record -= self.capacity * self.stride
        return record

    cdef void read_windows(
        self, int64_t* steps, float* rewards, const int64_t* slots, Py_ssize_t n, int64_t n_steps
    ) noexcept nogil:
        cdef Py_ssize_t i, step
        cdef char* record
        for i in range(n):
            record, step = self.record(<size_t>slots[i] % <size_t>self.capacity), 0
            while record and step < n_steps:
                steps[i * n_steps + step] = (record - self.start) // self.stride
                rewards[i * n_steps + step] = (<Header*>record).reward
                record, step = self.successor(record), step + 1

    cdef void read(
        self, char** data, Py_ssize_t row, int64_t* slots, Py_ssize_t n,
        int64_t n_steps, double gamma,
    ) noexcept nogil:
        """Fill up to CHUNK rows of a batch, from `row` on. Each pass prefetches for the next."""
        cdef Windows windows
        cdef Py_ssize_t i, size = self.action_bytes
        cdef bint terminated
        windows.n = n
        for i in range(n):
            windows.first[i] = windows.last[i] = self.record(slots[i])
            prefetch_span(windows.first[i], min(self.stride, IN_FLIGHT))
        for i in range(n):
            (<int64_t*>data[INDEX])[row + i] = self.index_of(slots[i])
            windows.returns[i], windows.discounts[i] = (<Header*>windows.first[i]).reward, gamma
        while n_steps > 1 and self.lengthen(&windows, gamma, n_steps == 2):
            n_steps -= 1
        for i in range(n):
            terminated = (<Header*>windows.last[i]).marks & IS_TERMINATED
            (<float*>data[REWARD])[row + i] = <float>windows.returns[i]
            data[TERMINATED][row + i] = terminated
            if data[DISCOUNT]:
                (<float*>data[DISCOUNT])[row + i] = <float>(windows.discounts[i] * (1 - terminated))
        gather(data[ACTION] + row * size, windows.first, n, self.action_at, size)
        if self.pooled:
            self.read_stacks(data + OBS, row, &windows)
        else:
            self.read_parts(data + OBS, row, windows.first, n, self.obs_at)
            self.read_parts(data + OBS + self.n_parts, row, windows.last, n, self.next_obs_at)

    cdef bint lengthen(self, Windows* windows, double gamma, bint final) noexcept nogil:
        """Add a step to each window whose episode goes on. False if none does."""
        cdef char* ahead[CHUNK]
        cdef Py_ssize_t i
        cdef bint lengthened = False
        for i in range(windows.n):
            ahead[i] = self.successor(windows.last[i])
            if ahead[i]:
                prefetch(ahead[i])
                if final:
                    prefetch_span(ahead[i] + self.next_obs_at, self.action_at - self.next_obs_at)
        for i in range(windows.n):
            if ahead[i]:
                windows.last[i], lengthened = ahead[i], True
                windows.returns[i] += windows.discounts[i] * (<Header*>ahead[i]).reward
                windows.discounts[i] *= gamma
        return lengthened

    cdef inline void read_parts(
        self, char** obs, Py_ssize_t row, char** records, Py_ssize_t n, Py_ssize_t offset
    ) noexcept nogil:
        cdef Py_ssize_t p, size
        for p in range(self.n_parts):
            size = self.parts[p].size
            gather(obs[p] + row * size, records, n, offset + self.parts[p].offset, size)

    cdef void read_stacks(self, char** obs, Py_ssize_t row, Windows* windows) noexcept nogil:
        """Both stacks of a row advance together, while the frames that they share are in cache."""
        cdef Py_ssize_t lead = 1 + IN_FLIGHT // ((self.pool.frame_bytes + LINE) * self.depth)
        cdef Py_ssize_t i, j, later, before = self.obs_at, after = self.next_obs_at
        cdef char** first = windows.first
        cdef char** last = windows.last
        cdef char** next_obs = obs + self.n_parts
        for i in range(windows.n):
            later = min(i + lead, windows.n - 1)
            for j in range(self.depth):
                self.read_frame(obs, row + i, j, first[i] + before, first[later] + before)
                self.read_frame(next_obs, row + i, j, last[i] + after, last[later] + after)

    cdef inline void read_frame(
        self, char** obs, Py_ssize_t row, Py_ssize_t j, char* stack, char* upcoming_stack
    ) noexcept nogil:
        cdef char* frame = self.pool.address((<uint32_t*>stack)[j])
        cdef char* upcoming = self.pool.address((<uint32_t*>upcoming_stack)[j])
        cdef Py_ssize_t p
        cdef Part part
        for p in range(self.n_parts):
            part = self.parts[p]
            copy_and_prefetch(
                obs[p] + (row * self.depth + j) * part.size,
                frame + part.offset, part.size, upcoming + part.offset,
            )
