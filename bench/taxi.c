/* The simulator's side of row E2: Taxi from its table, around fastrl's two calls. */
#include <fastrl.h>

int run(const fastrl_learner *agent, const int64_t *successor, const double *reward,
        const uint8_t *ends, const int64_t *starts, int64_t n_starts, int64_t steps) {
    int64_t state = starts[0], length = 0, episodes = 0;
    for (int64_t step = 0; step < steps; step++) {
        int64_t action = fastrl_act(agent, state);
        if (action < 0) return (int)action;
        int64_t row = state * 6 + action, next = successor[row];
        int late = ++length == 200;
        int fault = fastrl_observe(agent, state, action, reward[row], next, ends[row], late);
        if (fault) return fault;
        state = next;
        if (ends[row] || late) {
            state = starts[++episodes & (n_starts - 1)];
            length = 0;
        }
    }
    return FASTRL_OK;
}
