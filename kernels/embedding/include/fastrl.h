/* Drive a fastrl learner from C99 or C++. There is nothing to link.
 *
 * Make the agent in Python and pass `agent.address` as a `const fastrl_learner *`. It is valid for
 * as long as the agent lives. The calls need no GIL and allocate nothing; docs/embedding.md has the
 * exceptions. Use one agent from one thread at a time.
 *
 * A negative result is an error code, which `fastrl_error` explains. After any error but
 * FASTRL_DIVERGED the learner is unchanged.
 */
#ifndef FASTRL_H
#define FASTRL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FASTRL_OK = 0,
    FASTRL_BAD_LEARNER = -1,
    FASTRL_BAD_STATE = -2,
    FASTRL_BAD_ACTION = -3,
    FASTRL_BAD_REWARD = -4,
    FASTRL_BAD_NEXT_STATE = -5,
    FASTRL_BAD_DURATION = -6,
    FASTRL_BAD_ENV_INDEX = -7,
    FASTRL_BAD_MASK = -8,
    FASTRL_NO_VALID_ACTION = -9,
    FASTRL_POLICY_NOT_VALID = -10,
    FASTRL_ACTION_NOT_VALID = -11,
    FASTRL_BROKEN_EPISODE = -12,
    FASTRL_NO_GREEDY_ACTION = -13,
    FASTRL_BAD_FEATURES = -14,
    FASTRL_NO_MASKS = -15,
    FASTRL_DIVERGED = -16,
    FASTRL_NO_NEXT_MASK = -17,
    FASTRL_MASK_MISSING = -18,
    FASTRL_OVERWRITTEN = -19,
    FASTRL_NO_SAMPLE = -20,
    FASTRL_NO_MEMORY = -21,
    FASTRL_NOT_CONTINUING = -22,
    FASTRL_TABLE_FULL = -23,
    FASTRL_BAD_FORM = -24,
    FASTRL_NOT_TRACKED = -25
};

/* Flags of the function pointers, which the functions below set. */
enum {
    FASTRL_GREEDY = 1,
    FASTRL_TERMINATED = 1,
    FASTRL_TRUNCATED = 2,
    FASTRL_END_ONLY = 4,
    FASTRL_CHECK_ONLY = 8,
    FASTRL_WIDTH_SHIFT = 8 /* the length of a tuple is in the bits from this one on */
};

/* What `read` gives. */
enum { FASTRL_READ_VALUES, FASTRL_READ_EPSILON, FASTRL_READ_CHANGED_AT, FASTRL_READ_STEPS };

/* A state is an integer, or else the address of its doubles or of its tuple's integers. */
typedef int32_t (*fastrl_act_function)(const void *core, int64_t state, const uint8_t *valid,
                                       int64_t env_index, int64_t flags);
typedef int32_t (*fastrl_observe_function)(const void *core, int64_t state, int64_t action,
                                           double reward, int64_t next_state, int64_t flags,
                                           int64_t env_index, double duration,
                                           const uint8_t *next_valid);
typedef int32_t (*fastrl_read_function)(const void *core, int64_t what, int64_t state,
                                        int64_t flags, void *out);

/* Assigning to the agent in Python may change the pointers, so keep no copy of them. */
typedef struct fastrl_learner {
    int64_t n_states; /* 0 if a state is a vector of n_inputs doubles; no limit if the table grows */
    int64_t n_inputs;
    int64_t n_actions;
    int64_t n_envs;
    const void *core;
    fastrl_act_function act;
    fastrl_observe_function observe;
    const char *const *messages;
    fastrl_read_function read; /* NULL for a deep learner */
    int64_t takes_tuples;      /* whether it has a state_shape, or a table that grows */
} fastrl_learner;

/* `population.address` points to one of these. */
typedef struct fastrl_population {
    int64_t size;
    const fastrl_learner *const *members;
} fastrl_population;

/* NULL if there is no such member. Every call then returns FASTRL_BAD_LEARNER. */
static inline const fastrl_learner *fastrl_member(const fastrl_population *population,
                                                  int64_t index) {
    return population && index >= 0 && index < population->size ? population->members[index] : NULL;
}

static inline int64_t fastrl_flags(int terminated, int truncated) {
    return (terminated ? FASTRL_TERMINATED : 0) | (truncated ? FASTRL_TRUNCATED : 0);
}

/* An action for a state that is an integer. `valid` is NULL, or n_actions bytes, each 0 or 1. */
static inline int fastrl_act_with(const fastrl_learner *learner, int64_t state, int greedy,
                                  const uint8_t *valid, int64_t env_index) {
    if (!learner || !learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->act(learner->core, state, valid, env_index, greedy ? FASTRL_GREEDY : 0);
}

/* Learn from one transition, whose discount is gamma to the power of `duration`. */
static inline int fastrl_observe_with(const fastrl_learner *learner, int64_t state, int64_t action,
                                      double reward, int64_t next_state, int terminated,
                                      int truncated, const uint8_t *next_valid, double duration,
                                      int64_t env_index) {
    if (!learner || !learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->observe(learner->core, state, action, reward, next_state,
                            fastrl_flags(terminated, truncated), env_index, duration, next_valid);
}

static inline int fastrl_act(const fastrl_learner *learner, int64_t state) {
    return fastrl_act_with(learner, state, 0, NULL, 0);
}

static inline int fastrl_observe(const fastrl_learner *learner, int64_t state, int64_t action,
                                 double reward, int64_t next_state, int terminated, int truncated) {
    return fastrl_observe_with(learner, state, action, reward, next_state, terminated, truncated,
                               NULL, 1.0, 0);
}

/* The same for states that are vectors. After termination `next_state` may be NULL. */
static inline int fastrl_act_vector(const fastrl_learner *learner, const double *state,
                                    int greedy, const uint8_t *valid, int64_t env_index) {
    if (!learner || learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->act(learner->core, (intptr_t)state, valid, env_index,
                        greedy ? FASTRL_GREEDY : 0);
}

static inline int fastrl_observe_vector(const fastrl_learner *learner, const double *state,
                                        int64_t action, double reward, const double *next_state,
                                        int terminated, int truncated, const uint8_t *next_valid,
                                        double duration, int64_t env_index) {
    if (!learner || learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->observe(learner->core, (intptr_t)state, action, reward, (intptr_t)next_state,
                            fastrl_flags(terminated, truncated), env_index, duration, next_valid);
}

/* The same for states that are tuples of `length` integers. */
static inline int fastrl_check_tuple(const fastrl_learner *learner, int64_t length) {
    if (!learner) return FASTRL_BAD_LEARNER;
    return learner->takes_tuples && length > 0 && length <= INT32_MAX ? FASTRL_OK : FASTRL_BAD_FORM;
}

static inline int fastrl_act_tuple(const fastrl_learner *learner, const int64_t *state,
                                   int64_t length, int greedy, const uint8_t *valid,
                                   int64_t env_index) {
    int code = fastrl_check_tuple(learner, length);
    if (code) return code;
    return learner->act(learner->core, (intptr_t)state, valid, env_index,
                        length << FASTRL_WIDTH_SHIFT | (greedy ? FASTRL_GREEDY : 0));
}

static inline int fastrl_observe_tuple(const fastrl_learner *learner, const int64_t *state,
                                       int64_t action, double reward, const int64_t *next_state,
                                       int64_t length, int terminated, int truncated,
                                       const uint8_t *next_valid, double duration,
                                       int64_t env_index) {
    int code = fastrl_check_tuple(learner, length);
    if (code) return code;
    return learner->observe(learner->core, (intptr_t)state, action, reward, (intptr_t)next_state,
                            length << FASTRL_WIDTH_SHIFT | fastrl_flags(terminated, truncated),
                            env_index, duration, next_valid);
}

/* Write a state's n_actions values to `out`. A learner of state values writes one. */
static inline int fastrl_values(const fastrl_learner *learner, int64_t state, double *out) {
    if (!learner || !learner->read || !learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->read(learner->core, FASTRL_READ_VALUES, state, 0, out);
}

static inline int fastrl_values_vector(const fastrl_learner *learner, const double *state,
                                       double *out) {
    if (!learner || !learner->read || learner->n_states) return FASTRL_BAD_LEARNER;
    return learner->read(learner->core, FASTRL_READ_VALUES, (intptr_t)state, 0, out);
}

static inline int fastrl_values_tuple(const fastrl_learner *learner, const int64_t *state,
                                      int64_t length, double *out) {
    int code = fastrl_check_tuple(learner, length);
    if (code) return code;
    return learner->read(learner->core, FASTRL_READ_VALUES, (intptr_t)state,
                         length << FASTRL_WIDTH_SHIFT, out);
}

/* Write the epsilon of the next step to `out`: NaN if it is not in use, or goes by visits. */
static inline int fastrl_current_epsilon(const fastrl_learner *learner, double *out) {
    if (!learner || !learner->read) return FASTRL_BAD_LEARNER;
    return learner->read(learner->core, FASTRL_READ_EPSILON, 0, 0, out);
}

static inline int64_t fastrl_read_count(const fastrl_learner *learner, int64_t what) {
    int64_t count = 0;
    int code = FASTRL_BAD_LEARNER;
    if (learner && learner->read) code = learner->read(learner->core, what, 0, 0, &count);
    return code ? code : count;
}

/* The transitions learnt from so far. */
static inline int64_t fastrl_steps(const fastrl_learner *learner) {
    return fastrl_read_count(learner, FASTRL_READ_STEPS);
}

/* What fastrl_steps was when the best actions of some state last changed. */
static inline int64_t fastrl_greedy_changed_at(const fastrl_learner *learner) {
    return fastrl_read_count(learner, FASTRL_READ_CHANGED_AT);
}

/* End an env's episode as if its last transition had been truncated. */
static inline int fastrl_end_episode(const fastrl_learner *learner, int64_t env_index) {
    if (!learner) return FASTRL_BAD_LEARNER;
    return learner->observe(learner->core, 0, 0, 0.0, 0, FASTRL_END_ONLY, env_index, 1.0, NULL);
}

static inline const char *fastrl_error(const fastrl_learner *learner, int64_t code) {
    if (!learner) return "the learner is NULL";
    return learner->messages[code < 0 && code >= FASTRL_NOT_TRACKED ? -code : 0];
}

#ifdef __cplusplus
}
#endif

#endif
