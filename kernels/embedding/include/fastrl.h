/* Drive a fastrl learner from C99 or C++. There is nothing to link.
 *
 * Make the agent in Python and pass `agent.address` as a `const fastrl_learner *`. It is valid for
 * as long as the agent lives. The calls need no GIL and allocate nothing; docs/embedding.md has two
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
    FASTRL_NOT_CONTINUING = -22
};

/* Flags of the function pointers, which the functions below set. */
enum {
    FASTRL_GREEDY = 1,
    FASTRL_TERMINATED = 1,
    FASTRL_TRUNCATED = 2,
    FASTRL_END_ONLY = 4,
    FASTRL_CHECK_ONLY = 8
};

/* A state is its number, or else the address of its doubles. */
typedef int32_t (*fastrl_act_function)(const void *core, int64_t state, const uint8_t *valid,
                                       int64_t env_index, int64_t flags);
typedef int32_t (*fastrl_observe_function)(const void *core, int64_t state, int64_t action,
                                           double reward, int64_t next_state, int64_t flags,
                                           int64_t env_index, double duration,
                                           const uint8_t *next_valid);

/* Assigning to the agent in Python may change the pointers, so keep no copy of them. */
typedef struct fastrl_learner {
    int64_t n_states; /* 0 if a state is a vector of n_inputs doubles */
    int64_t n_inputs;
    int64_t n_actions;
    int64_t n_envs;
    const void *core;
    fastrl_act_function act;
    fastrl_observe_function observe;
    const char *const *messages;
} fastrl_learner;

static inline int64_t fastrl_flags(int terminated, int truncated) {
    return (terminated ? FASTRL_TERMINATED : 0) | (truncated ? FASTRL_TRUNCATED : 0);
}

/* An action for a numbered state. `valid` is NULL, or n_actions bytes, each 0 or 1. */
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

/* End an env's episode as if its last transition had been truncated. */
static inline int fastrl_end_episode(const fastrl_learner *learner, int64_t env_index) {
    if (!learner) return FASTRL_BAD_LEARNER;
    return learner->observe(learner->core, 0, 0, 0.0, 0, FASTRL_END_ONLY, env_index, 1.0, NULL);
}

static inline const char *fastrl_error(const fastrl_learner *learner, int64_t code) {
    if (!learner) return "the learner is NULL";
    return learner->messages[code < 0 && code >= FASTRL_NO_MEMORY ? -code : 0];
}

#ifdef __cplusplus
}
#endif

#endif
