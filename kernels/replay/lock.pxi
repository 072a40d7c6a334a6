# Mutual exclusion that costs nothing until a call is long enough to release the GIL.

cdef enum:
    LONG_WORK = 1 << 18  # bytes; regaining the GIL can take 5 ms, so short calls keep it


@cython.final
cdef class LazyLock:
    """Code between `enter` and `leave` runs alone, perhaps without the GIL.

    Cython cannot check that, so such code must be one call of a `nogil` method on C values.
    """

    cdef PyThread_type_lock lock, turnstile
    cdef Py_ssize_t users  # threads that hold the lock or wait for it; the GIL guards this

    def __cinit__(self):
        self.lock, self.turnstile = PyThread_allocate_lock(), PyThread_allocate_lock()
        if not (self.lock and self.turnstile):
            raise MemoryError

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)
        if self.turnstile:
            PyThread_free_lock(self.turnstile)

    cdef inline PyThreadState* enter(self, double n_bytes) noexcept:
        if n_bytes < LONG_WORK and not self.users:
            return NULL  # holding the GIL already excludes other threads
        self.users += 1
        cdef PyThreadState* thread = PyEval_SaveThread()
        self.acquire()
        return thread

    cdef inline void share(self) noexcept:
        """Count one more user for good: compiled code, which calls `acquire` without the GIL."""
        self.users += 1

    cdef inline void acquire(self) noexcept nogil:
        # A waiter holds the turnstile, so a thread that samples without pause cannot starve it.
        PyThread_acquire_lock(self.turnstile, WAIT_LOCK)
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        PyThread_release_lock(self.turnstile)

    cdef inline void release(self) noexcept nogil:
        PyThread_release_lock(self.lock)

    cdef inline void leave(self, PyThreadState* thread) noexcept:
        if thread:
            self.release()
            PyEval_RestoreThread(thread)
            self.users -= 1
