# C functions through which a compiled learner uses its ring. They trust their arguments, and serve
# a ring with int64 actions whose observations are one array each.

cdef int64_t add_row(
    void* ring, int64_t env, char* obs, int64_t action, float reward, char* next_obs,
    int64_t terminated, int64_t truncated,
) noexcept nogil:
    """Return the transition's index, or NOTHING if the pool of frames could not grow."""
    cdef char* data[OBS + 2]
    cdef char ended = terminated, cut = truncated
    data[ACTION], data[REWARD] = <char*>&action, <char*>&reward
    data[TERMINATED], data[TRUNCATED] = &ended, &cut
    data[OBS], data[OBS + 1] = obs, next_obs
    return (<Ring>ring).add_row(data, env)


cdef int64_t end_episode(void* ring, int64_t env) noexcept nogil:
    """Return whether the env's episode was open."""
    (<Ring>ring).lock.acquire()
    cdef int64_t n_closed = (<Ring>ring).store.end_episodes(&env, 1)
    (<Ring>ring).lock.release()
    return n_closed


cdef int64_t draw_batch(void* ring, char** batch, int64_t n, double beta) noexcept nogil:
    """Fill the arrays of a batch, given in its order. Return whether there was anything to draw."""
    cdef char* data[OBS + 2]
    data[OBS], data[ACTION], data[REWARD], data[OBS + 1] = batch[0], batch[1], batch[2], batch[3]
    data[TERMINATED], data[DISCOUNT] = batch[4], batch[5]
    data[INDEX], data[WEIGHT] = batch[6], batch[7]
    cdef Choice choice = UNIFORM if (<Ring>ring).tree is None else PROPORTIONAL
    (<Ring>ring).lock.acquire()
    cdef bint filled = (<Ring>ring).fill(
        choice, data, n, NULL, (<Ring>ring).n_steps, beta, (<Ring>ring).rng
    )
    (<Ring>ring).lock.release()
    return filled


cdef int64_t set_priorities(
    void* ring, const int64_t* indices, const float* priorities, int64_t n
) noexcept nogil:
    (<Ring>ring).lock.acquire()
    cdef bint good = (<Ring>ring).tree.update(indices, Floats(priorities, True), n)
    (<Ring>ring).lock.release()
    return good
