"""Route calls in a SimPy simulation, whose states are tuples of unknown range.

Each call goes to the queue of an expert or of a trainee. Every caller in the centre costs 1 a
minute. The agent learns how much longer the expert's queue may be before the trainee is better.
"""

import random

import simpy

import fastrl

ARRIVALS, RATES = 1.0, {"expert": 1.3, "trainee": 0.3}  # These are calls a minute.
DAY = 480


def simulate(choose, seed, learn=lambda *step, duration: None):
    """Run the centre for a day, and return its mean number of callers."""
    env, rng = simpy.Environment(), random.Random(seed)
    desks = {name: simpy.Resource(env) for name in RATES}
    present, paid = dict.fromkeys(RATES, 0), 0.0

    def cost_so_far():
        return paid + env.now * sum(present.values())

    def caller(name):
        nonlocal paid
        with desks[name].request() as turn:
            yield turn
            yield env.timeout(rng.expovariate(RATES[name]))
        present[name], paid = present[name] - 1, paid + env.now

    def switchboard():
        nonlocal paid
        while True:
            state, before = tuple(present.values()), cost_so_far()
            name = choose(state)
            present[name], paid = present[name] + 1, paid - env.now
            env.process(caller(name))
            yield env.timeout(gap := rng.expovariate(ARRIVALS))
            learn(state, name, before - cost_so_far(), tuple(present.values()), False, duration=gap)

    env.process(switchboard())
    env.run(until=DAY)
    return cost_so_far() / DAY


def train(seed, days=400):
    # With values of 0, a state not yet met would look best, and the agent would build long queues.
    rates = {"gamma": 0.9, "alpha": fastrl.ByVisits(0.6), "initial_value": -100}
    agent = fastrl.QLearning(actions=list(RATES), seed=seed, **rates)
    for day in range(days):
        simulate(agent.act, f"{seed} {day}", agent.observe)
    return agent


def score(rule, days=100):
    return sum(simulate(rule, day) for day in range(days)) / days


def shorter_queue(state):
    return "expert" if state[0] <= state[1] else "trainee"


if __name__ == "__main__":
    agent = train(seed=0)
    print(f"{len(agent.states)} states were met. The first:\n{agent.to_frame().head(8).round(1)}")
    rules = {"Shorter queue": shorter_queue, "Expert only": lambda state: "expert"}
    for title, rule in (rules | {"Learnt": agent.greedy_policy()}).items():
        print(f"{title}: {score(rule):.2f} callers")
