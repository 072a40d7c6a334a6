# Moving bytes to and from scattered rows.

# Prefetches go to the second-level cache, which can wait for several times as many lines at once.
cdef extern from *:
    """
    #if defined(__GNUC__)
    #define fastrl_prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define fastrl_prefetch(address) ((void)(address))
    #endif
    """
    void prefetch "fastrl_prefetch"(const void* address) noexcept nogil

cdef enum:
    LINE = 64  # bytes in a cache line
    CHUNK = 256  # rows whose cache misses overlap
    IN_FLIGHT = 4096  # bytes by which the prefetches of a long copy run ahead
    SHORT = 256  # bytes up to which a call to memcpy costs more than the copy


cdef inline void prefetch_span(const char* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at = 0
    while at < size - 1:
        prefetch(start + at)
        at += LINE
    prefetch(start + size - 1)


cdef inline void copy(char* to, const char* source, Py_ssize_t size) noexcept nogil:
    """A short copy is a few fixed-size moves, of which the last may overlap the others."""
    cdef Py_ssize_t at = 0
    if size > SHORT:
        memcpy(to, source, size)
    elif size >= 16:
        while at + 16 < size:
            memcpy(to + at, source + at, 16)
            at += 16
        memcpy(to + size - 16, source + size - 16, 16)
    elif size >= 8:
        memcpy(to, source, 8)
        memcpy(to + size - 8, source + size - 8, 8)
    elif size >= 4:
        memcpy(to, source, 4)
        memcpy(to + size - 4, source + size - 4, 4)
    else:
        to[0] = source[0]
        to[size >> 1] = source[size >> 1]
        to[size - 1] = source[size - 1]


cdef inline void copy_and_prefetch(
    char* to, const char* source, Py_ssize_t size, const char* upcoming
) noexcept nogil:
    """Prefetch one line for each that is copied: a long burst of prefetches would be dropped."""
    cdef Py_ssize_t at = 0
    while at + LINE < size:
        prefetch(upcoming + at)
        memcpy(to + at, source + at, LINE)
        at += LINE
    prefetch(upcoming + at)
    prefetch(upcoming + size - 1)
    copy(to + at, source + at, size - at)


cdef void gather(
    char* to, char** rows, Py_ssize_t n, Py_ssize_t offset, Py_ssize_t size
) noexcept nogil:
    """Pack the `size` bytes at `offset` of each row."""
    cdef Py_ssize_t i
    for i in range(n):
        copy(to + i * size, rows[i] + offset, size)
