/* Valid as C99 and as C++. `world` is a deterministic task of 4 actions, from its tables. */
#include <fastrl.h>
#include <math.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

int world(const fastrl_learner *agent, const int64_t *successor, const double *reward, int steps) {
    int64_t state = 0;
    for (int step = 0, length = 1; step < steps; step++, length++) {
        int action = fastrl_act(agent, state);
        if (action < 0) return action;
        int64_t next = successor[4 * state + action];
        int fault = fastrl_observe(agent, state, action, reward[4 * state + action], next,
                                   next > 12, length == 9);
        if (fault) return fault;
        state = next;
        if (next > 12 || length == 9) state = length = 0;
    }
    return FASTRL_OK;
}

/* Two streams of points in the plane, with masks and durations. */
int plane(const fastrl_learner *agent, int steps) {
    double points[2][2] = {{0, 0}, {1, 0.5}};
    const uint8_t valid[2][3] = {{1, 1, 0}, {0, 1, 1}};
    for (int step = 0; step < steps; step++) {
        int env = step % 2;
        double *here = points[env];
        int action = fastrl_act_vector(agent, here, 0, valid[env], env);
        if (action < 0) return action;
        double there[2] = {here[1], fmod(here[0] + 0.375 * (action + 1), 1)};
        int fault = fastrl_observe_vector(agent, here, action, -there[0], there, 0, 0, valid[env],
                                          0.5 * action, env);
        if (fault) return fault;
        memcpy(here, there, sizeof there);
    }
    return fastrl_end_episode(agent, 1);
}

/* Calls that are all wrong, for an agent of 15 states and 4 actions. */
void faults(const fastrl_learner *agent, int *codes) {
    const uint8_t none[4] = {0};
    const double point[2] = {0};
    *codes++ = fastrl_act(NULL, 0);
    *codes++ = fastrl_act_vector(agent, point, 0, NULL, 0);
    *codes++ = fastrl_act(agent, 15);
    *codes++ = fastrl_observe(agent, -1, 0, 0, 0, 0, 0);
    *codes++ = fastrl_observe(agent, 0, 4, 0, 0, 0, 0);
    *codes++ = fastrl_observe(agent, 0, 0, NAN, 0, 0, 0);
    *codes++ = fastrl_observe(agent, 0, 0, 0, INT64_MIN, 0, 0);
    *codes++ = fastrl_observe_with(agent, 0, 0, 0, 0, 0, 0, NULL, -1, 0);
    *codes++ = fastrl_end_episode(agent, 1);
    *codes++ = fastrl_act_with(agent, 0, 0, none, 0);
}

/* A walk that passes its mask to only one of the two calls. */
int forgetful(const fastrl_learner *agent, int to_act) {
    const uint8_t valid[4] = {1, 1, 0, 1};
    for (int state = 0; state < 3; state++) {
        int action = fastrl_act_with(agent, state, 0, to_act ? valid : NULL, 0);
        if (action < 0) return action;
        int fault = fastrl_observe_with(agent, state, action, -1, state + 1, 0, 0,
                                        to_act ? NULL : valid, 1, 0);
        if (fault) return fault;
    }
    return FASTRL_OK;
}

int best_in_first(const fastrl_learner *learner) { return fastrl_act_with(learner, 0, 1, NULL, 0); }

/* One array is both states of each step, and moves by `stride` before it. */
int in_place(const fastrl_learner *agent, int stride) {
    double point[2] = {0, 0};
    for (int step = 0; step < 3; step++) {
        point[0] += stride;
        int fault = fastrl_observe_vector(agent, point, 0, -1, point, 0, 0, NULL, 1, 0);
        if (fault) return fault;
    }
    return FASTRL_OK;
}

int no_vector(const fastrl_learner *agent) { return fastrl_act_vector(agent, NULL, 0, NULL, 0); }

const char *explain(const fastrl_learner *agent, int code) { return fastrl_error(agent, code); }

#ifdef __cplusplus
}
#endif
