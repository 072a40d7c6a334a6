# Frames that several observations share.

cdef struct Block:
    char* start
    Py_ssize_t n_frames


@cython.final
cdef class FramePool:
    """Reference-counted frames in blocks of memory. It grows by a block, so no frame ever moves."""

    cdef Block* blocks
    cdef uint32_t* references
    cdef uint32_t* spare  # a stack of the frames that nothing refers to
    cdef Py_ssize_t n_blocks, n_frames, n_spare, frame_bytes

    def __dealloc__(self):
        free(self.blocks)
        free(self.references)
        free(self.spare)

    cdef bint attach(self, char* start, Py_ssize_t n_frames) noexcept nogil:
        """Add a block. False if memory ran out."""
        cdef Py_ssize_t total = self.n_frames + n_frames
        if not (
            resize(<void**>&self.blocks, (self.n_blocks + 1) * sizeof(Block))
            and resize(<void**>&self.references, total * sizeof(uint32_t))
            and resize(<void**>&self.spare, total * sizeof(uint32_t))
        ):
            return False
        memset(self.references + self.n_frames, 0, n_frames * sizeof(uint32_t))
        self.blocks[self.n_blocks].start, self.blocks[self.n_blocks].n_frames = start, n_frames
        self.n_blocks, self.n_frames = self.n_blocks + 1, total
        self.find_spare()
        return True

    cdef void find_spare(self) noexcept nogil:
        """Low frames come off the stack first, so memory that is never needed is never touched."""
        cdef Py_ssize_t frame
        self.n_spare = 0
        for frame in range(self.n_frames - 1, -1, -1):
            if not self.references[frame]:
                self.spare[self.n_spare] = frame
                self.n_spare += 1

    cdef inline char* address(self, Py_ssize_t frame) noexcept nogil:
        cdef Block* block = self.blocks
        while frame >= block.n_frames:
            frame -= block.n_frames
            block += 1
        return block.start + frame * self.frame_bytes

    cdef inline uint32_t take(self) noexcept nogil:
        self.n_spare -= 1
        return self.spare[self.n_spare]

    cdef inline void retain(self, uint32_t frame) noexcept nogil:
        self.references[frame] += 1

    cdef inline void release(self, uint32_t frame) noexcept nogil:
        self.references[frame] -= 1
        if not self.references[frame]:
            self.spare[self.n_spare] = frame
            self.n_spare += 1


cdef bint resize(void** memory, size_t n_bytes) noexcept nogil:
    cdef void* moved = realloc(memory[0], n_bytes)
    if moved:
        memory[0] = moved
    return moved != NULL
