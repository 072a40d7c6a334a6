"""Whole runs of DQN beside those of Stable-Baselines3 and Rejax, with the same settings.

What must agree is the number of steps and of updates. Each side has its own random numbers.
"""

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from torch import nn

from fastrl.kernels.envs.classic import reset_cart_pole, step_cart_pole

from .harness import Contender, Target, rival
from .recipes import LARGE, SCREENS, SMALL, fastrl_agent, rejax_run, sb3_model

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="D3 needs a CUDA GPU")


class Screens(gym.Env):
    """Stacks like Atari's at almost no cost, so that the learners are timed and no emulator."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    film = np.random.default_rng(0).integers(256, size=(204, 84, 84), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.film[:4].copy(), {}

    def step(self, action):
        self.time += 1
        stack = self.film[self.time : self.time + 4].copy()
        return stack, float(action == self.time % 6), self.time == 200, False, {}


class Run:
    """A new agent for each run, made outside the time."""

    def __init__(self, build, learn, device):
        self.build, self.learn, self.device = build, learn, device

    def setup(self):
        self.agent = self.build()

    def __call__(self):
        counts = self.learn(self.agent)
        if self.device == "cuda":
            torch.cuda.synchronize()
        return counts


def ours(env, steps, recipe, device="cpu", **options):
    def learn(agent):
        agent.learn(steps=steps, progress=False)
        return agent.steps, agent.updates

    run = Run(lambda: fastrl_agent(env(), steps, recipe, device, 0, **options), learn, device)
    return Contender("fastrl", run, steps)


def sb3(env, steps, recipe, device="cpu"):
    def learn(model):
        model.learn(steps)
        return model.num_timesteps, model._n_updates

    run = Run(lambda: sb3_model(env(), recipe, device, 0), learn, device)
    return rival("SB3", "stable_baselines3", lambda: run, work=steps)


def cartpole():
    return gym.make("CartPole-v1")


def pytest_generate_tests(metafunc):
    if "threads" in metafunc.fixturenames:
        counts = [1] if metafunc.config.getoption("--quick") else [1, 2]
        metafunc.parametrize("threads", counts, indirect=True, ids=lambda n: f"threads{n}")


@pytest.fixture(autouse=True)
def sb3_logs(monkeypatch, tmp_path):
    """Each run of SB3 would leave a folder behind."""
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield "1 thread" if request.param == 1 else f"{request.param} threads"
    torch.set_num_threads(before)


@pytest.mark.parametrize("given", ["env object", "id"])
@pytest.mark.parametrize(
    ("row", "recipe", "lengths", "ratio"),
    [("D1", SMALL, (300, 12_000), 6), ("D2", LARGE, (1024, 5120), 3)],
    ids=["D1", "D2"],
)
def test_cartpole(race, quick, threads, row, recipe, lengths, ratio, given):
    """By its id, fastrl steps its own exact twin of the env."""
    env, steps = (lambda: "CartPole-v1") if given == "id" else cartpole, lengths[not quick]
    if quick:
        recipe = recipe[0] | {"gradient_steps": min(recipe[0]["gradient_steps"], 16)}, *recipe[1:]
    name = f"{row} DQN steps, {'×'.join(map(str, recipe[1]))}, {given}, {threads}"
    race(name, ours(env, steps, recipe), Target([sb3(env, steps, recipe)], ratio), rounds=3)


@pytest.mark.parametrize("given", ["id", "env object"])
def test_a_small_network(race, quick, threads, given):
    steps = 300 if quick else 12_000
    mine = ours((lambda: "CartPole-v1") if given == "id" else cartpole, steps, SMALL)
    targets = [Target([sb3(cartpole, steps, SMALL)], 100 if given == "id" else 25)]
    if given == "id":
        jitted = rival("Rejax", "rejax", lambda: rejax_run(steps, SMALL), work=steps)
        targets.append(Target([jitted], 10))
    race(f"N{1 if given == 'id' else 2} DQN steps, {given}, {threads}", mine, *targets, rounds=3)


@numba.njit
def balance(agent, steps, rng):
    """A user's own loop over CartPole."""
    state = np.array([0, 0, 0, 0, 1.0, 1.0])
    obs, length = reset_cart_pole(state, rng), 0
    for _ in range(steps):
        action = agent.act(obs)
        next_obs, reward, fallen = step_cart_pole(state, action, rng)
        length += 1
        agent.observe(obs, action, reward, next_obs, fallen, length == 500)
        obs = next_obs
        if fallen or length == 500:
            obs, length = reset_cart_pole(state, rng), 0


def test_a_users_numba_loop(race, quick):
    def learn(agent):
        balance(agent, steps, np.random.default_rng(0))
        return agent.steps, agent.updates

    steps, sizes = 300 if quick else 100_000, {"obs_shape": 4, "n_actions": 2}
    own = Run(lambda: fastrl_agent(None, steps, SMALL, "cpu", 0, **sizes), learn, "cpu")
    loop = ours(lambda: "CartPole-v1", steps, SMALL)
    loop.name = "the compiled loop"
    race("N+ DQN steps, a user's @njit loop", Contender("fastrl", own, steps), Target([loop], 0.5))


def test_a_users_module(race, quick, threads):
    steps = 300 if quick else 12_000
    module = nn.Sequential(
        nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    mine, theirs = ours(cartpole, steps, SMALL, network=module), sb3(cartpole, steps, SMALL)
    race(f"D+ DQN steps, a user's module, {threads}", mine, Target([theirs], 2), rounds=3)


def test_screens(race, quick, threads):
    steps = 108 if quick else 600
    mine, theirs = ours(Screens, steps, SCREENS, frame_stack=4), sb3(Screens, steps, SCREENS)
    race(f"D+ DQN steps, convolutional, {threads}", mine, Target([theirs]), rounds=3)


@needs_a_gpu
@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize(
    ("name", "env", "recipe", "steps", "ratio"),
    [
        ("64×64", cartpole, SMALL, 12_000, 5),
        ("256×256", cartpole, LARGE, 10_240, 5),
        ("convolutional", Screens, SCREENS, 4000, 2),
    ],
    ids=["small", "large", "convolutional"],
)
def test_cuda(race, quick, name, env, recipe, steps, ratio, graph):
    steps, stack = 1280 if quick else steps, 4 if env is Screens else 1
    mine = ours(env, steps, recipe, "cuda", cuda_graph=graph, frame_stack=stack)
    label = f"D3 DQN steps, {name}, {'graph' if graph else 'eager'}"
    race(label, mine, Target([sb3(env, steps, recipe, "cuda")], ratio), rounds=3)
