/* The simulator of admission.py, in C. */
#include <fastrl.h>
#include <math.h>
#include <stdlib.h>

enum { SERVERS = 10, KINDS = 4 };
static const double PRICES[KINDS] = {1, 2, 4, 8}, ARRIVAL_RATE = 1, SERVICE_RATE = 0.06;

int simulate(const fastrl_learner *agent, int seed, int64_t steps) {
    int busy = 0, kind = 0;
    uint8_t valid[2] = {1, 1};
    srand48(seed);
    while (steps--) {
        int state = busy * KINDS + kind;
        int action = fastrl_act_with(agent, state, 0, valid, 0);
        if (action < 0) return action;
        double reward = action * PRICES[kind], gap = 0;
        for (busy += action;; busy--) { /* jobs finish until the next one arrives */
            double rate = ARRIVAL_RATE + busy * SERVICE_RATE;
            gap -= log1p(-drand48()) / rate;
            if (drand48() * rate < ARRIVAL_RATE) break;
        }
        kind = (int)(drand48() * KINDS);
        valid[1] = busy < SERVERS;
        int fault = fastrl_observe_with(agent, state, action, reward, busy * KINDS + kind, 0, 0,
                                        valid, gap, 0);
        if (fault) return fault;
    }
    return FASTRL_OK;
}
