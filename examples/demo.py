"""Solve Taxi exactly, learn it from experience, and watch two learners walk along a cliff."""

import time

import gymnasium as gym

import fastrl

GAMMA = 0.99


def plan_and_learn_taxi(steps: int = 10_000_000) -> None:
    taxi = fastrl.MDP.from_gymnasium("Taxi-v4")
    optimum = fastrl.value_iteration(taxi, gamma=GAMMA, tol=1e-9)
    print(f"Taxi-v4: {taxi.n_states} states, {taxi.n_actions} actions, gamma {GAMMA}")
    print(
        f"  value iteration: {optimum.iterations} sweeps, error at most {optimum.error_bound:.0e}"
    )

    agent = fastrl.QLearning(taxi, gamma=GAMMA, seed=0)
    agent.learn(steps=1)  # compiles the loop, or loads it from the disk cache
    began = time.perf_counter()
    history = agent.learn(steps=steps)
    rate = steps / (time.perf_counter() - began)
    print(f"  Q-learning: {steps:,} steps, {len(history):,} episodes, {rate:,.0f} steps per second")

    learned = fastrl.evaluate_policy(taxi, agent.greedy_policy(), gamma=GAMMA, tol=1e-9)
    print(f"  optimal value          {taxi.start @ optimum.v:.6f}")
    print(f"  learned policy's value {taxi.start @ learned.v:.6f}")


def walk_the_cliff(learner: type[fastrl.QLearning | fastrl.Sarsa]) -> None:
    agent = learner("CliffWalking-v1", alpha=fastrl.Exponential(0.5, 0.01, 500_000), seed=0)
    online = agent.learn(steps=1_000_000).returns[-10_000:].mean()
    policy = agent.greedy_policy()

    cells = ["."] * 36 + ["S"] + ["#"] * 10 + ["G"]
    env = gym.make("CliffWalking-v1", max_episode_steps=100)
    state, _ = env.reset(seed=0)
    total, ended = 0.0, False
    while not ended:
        cells[state] = "^>v<"[policy[state]]
        state, reward, terminated, truncated, _ = env.step(policy[state])
        total, ended = total + float(reward), terminated or truncated

    print(
        f"\nCliffWalking-v1, {learner.__name__}: return {total:.0f}, {online:.1f} while exploring"
    )
    for row in range(4):
        print(" ", *cells[12 * row : 12 * row + 12])


if __name__ == "__main__":
    plan_and_learn_taxi()
    walk_the_cliff(fastrl.QLearning)
    walk_the_cliff(fastrl.Sarsa)
