/* The walk of worlds.py. */
#include <fastrl.h>

#define FAR ((int64_t)1 << 62)
enum { NUMBER, PAIR, HUGE_NUMBER, HUGE_PAIR };

static void name(int form, int64_t state, int64_t *key) {
    key[0] = form == NUMBER ? state : form == HUGE_NUMBER ? state - FAR : state / 20;
    key[1] = state % 20;
    if (form == HUGE_PAIR) key[0] += FAR, key[1] = -key[1];
}

/* Return the state reached, or an error code. */
int walk(const fastrl_learner *agent, int form, int first, int last, int state) {
    int tuples = form == PAIR || form == HUGE_PAIR;
    for (int step = first; step < last; step++) {
        int64_t here[2], there[2];
        name(form, state, here);
        int action = tuples ? fastrl_act_tuple(agent, here, 2, 0, NULL, 0) : fastrl_act(agent, *here);
        if (action < 0) return action;
        int reached = (state * 7 + action * 31 + step % 5) % 400;
        int ended = reached % 41 == 0, cut = step % 50 == 49;
        double reward = (state + action) % 7 - 3.0;
        name(form, reached, there);
        int code = tuples ? fastrl_observe_tuple(agent, here, action, reward, there, 2, ended, cut,
                                                 NULL, 1.0, 0)
                          : fastrl_observe(agent, *here, action, reward, *there, ended, cut);
        if (code) return code;
        state = ended || cut ? 1 : reached;
    }
    return state;
}

int walk_member(const fastrl_population *agents, int index, int steps) {
    return walk(fastrl_member(agents, index), NUMBER, 0, steps, 1);
}

/* `out` gets epsilon, the steps, the step of the last change, and then the state's values. */
int report(const fastrl_learner *agent, int form, int state, double *out) {
    int64_t key[2];
    name(form, state, key);
    int code = fastrl_current_epsilon(agent, out);
    out[1] = (double)fastrl_steps(agent), out[2] = (double)fastrl_greedy_changed_at(agent);
    if (code) return code;
    if (form == PAIR || form == HUGE_PAIR) return fastrl_values_tuple(agent, key, 2, out + 3);
    return fastrl_values(agent, *key, out + 3);
}

int no_tuple(const fastrl_learner *agent) { return fastrl_act_tuple(agent, NULL, 2, 0, NULL, 0); }

const char *explain(const fastrl_learner *agent, int code) { return fastrl_error(agent, code); }
