"""Run it where no extra is installed: what needs one must name it, and the rest must work."""

import pydoc
from importlib import import_module
from importlib.util import find_spec

import fastrl

assert not any(map(find_spec, ["torch", "matplotlib", "pandas", "stable_baselines3", "ale_py"]))

for name in fastrl.__all__:
    getattr(fastrl, name)
for name in "quantecon", "mdptoolbox":
    import_module(f"fastrl.dropin.{name}")
assert "value_iteration" in pydoc.render_doc(fastrl, renderer=pydoc.plaintext)

result = fastrl.sweep(fastrl.QLearning, "Taxi-v4", {"alpha": [0.1, 0.5]}, seeds=2, episodes=3)
buffer = fastrl.ReplayBuffer(4, obs_shape=())
buffer.add(0, 0, 0.0, 1, True, False)

for extra, call in [
    ("torch", lambda: fastrl.DQN),
    ("torch", lambda: fastrl.PQN),
    ("torch", lambda: fastrl.DeepSarsa),
    ("torch", lambda: fastrl.DeepTD),
    ("torch", buffer.sample(1).to_torch),
    ("sb3", lambda: import_module("fastrl.dropin.sb3")),
    ("pandas", result.to_frame),
    ("plot", lambda: fastrl.plot_curves(result.curves[0])),
    ("plot", lambda: fastrl.plot_study([0.1, 0.5], result.scores)),
    ("plot", lambda: fastrl.plot_grid((1, 2), [0.0, 1.0])),
    ("plot", lambda: fastrl.plot_surface(lambda points: points[:, 0], [0, 0], [1, 1])),
    ("plot", fastrl.solve(fastrl.MDP.from_gymnasium("Taxi-v4"), gamma=0.99).plot),
    ("plot", fastrl.QLearning("Taxi-v4").learn(episodes=2).plot),
]:
    try:
        call()
        message = "no error"
    except ModuleNotFoundError as error:
        message = str(error)
    assert f"its `{extra}` extra" in message, (extra, message)
print("each extra is named")
