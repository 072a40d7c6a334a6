"""Sutton and Barto's example 10.2: which customers to admit, in a task that has no episodes."""

import matplotlib.pyplot as plt
from scipy.stats import binom

import fastrl

SERVERS, PRIORITIES, FREED = 10, (1, 2, 4, 8), 0.06


def outcomes(state, action):
    free, priority = state
    admitted = action == "accept" and free > 0
    busy = SERVERS - free + admitted
    for freed, p in enumerate(binom.pmf(range(busy + 1), busy, FREED)):
        for following in PRIORITIES:
            yield p / len(PRIORITIES), (SERVERS - busy + freed, following), priority * admitted


QUEUE = fastrl.MDP.from_function(outcomes, actions=["reject", "accept"], start=(SERVERS, 1))


def compute(steps=2_000_000):
    """SARSA learns the gain of the policy that explores, and Q-learning that of the best one."""
    alpha, agents = fastrl.Exponential(0.1, 0.002, steps), {}
    for learner in fastrl.Sarsa, fastrl.QLearning:
        agents[learner.__name__] = agent = learner(QUEUE, average_reward=True, alpha=alpha, seed=0)
        agent.learn(steps=steps)
    return agents, fastrl.relative_value_iteration(QUEUE)


def draw(result):
    agents, best = result
    figure, (curves, policy) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    curves.axhline(best.gain, color="gray", linestyle=":", label="optimal")
    fastrl.plot_curves({name: agent.history for name, agent in agents.items()}, ax=curves)
    actions = zip(QUEUE.states, agents["QLearning"].greedy_policy(), strict=True)
    policy.scatter(*zip(*(state for state, a in actions if a and state[0]), strict=True))
    policy.set(title="Q-learning accepts", xlabel="free servers", ylabel="priority")
    return figure


if __name__ == "__main__":
    agents, best = result = compute()
    print({name: round(x.gain, 3) for name, x in (agents | {"optimal": best}).items()})
    draw(result).savefig("access_control.png")
