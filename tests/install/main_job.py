"""What a new user does first. Run it with an installed fastrl; it also passes `mypy --strict`."""

import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

import fastrl

assert not Path(fastrl.__file__).parents[1].joinpath("setup.py").exists(), "this is a checkout"
assert fastrl.__version__ == version("fastrl-kernels")

taxi = fastrl.MDP.from_gymnasium("Taxi-v4")
solution = fastrl.solve(taxi, gamma=0.99)
assert abs(taxi.start @ solution.v - 6.327464) < 1e-5

agent = fastrl.QLearning("Taxi-v4", seed=0)
history = agent.learn(steps=1_000_000)
assert history.returns[0] < 0 < 7 < agent.evaluate(episodes=1000).mean()

steps = agent.steps
agent.observe(0, agent.act(0), -1.0, 1, False)
assert agent.steps == steps + 1

buffer = fastrl.PrioritizedReplayBuffer(100, obs_shape=(2,), seed=0)
for k in range(10):
    buffer.add([k, k], 1, float(k), [k + 1, k + 1], k == 9, False)
batch = buffer.sample(32)
assert np.array_equal(batch.obs[:, 0], batch.rewards)

with tempfile.TemporaryDirectory() as folder:
    agent.save(Path(folder, "agent.fastrl"))
    assert np.array_equal(fastrl.load(Path(folder, "agent.fastrl")).q, agent.q)

assert "fastrl_observe" in Path(fastrl.get_include(), "fastrl.h").read_text(encoding="utf-8")
print("fastrl works")
