"""What the collectors hand to an env, and how they read what it gives back."""

from collections import namedtuple
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import fastrl

from .learners import A, S, make

each_family = pytest.mark.parametrize("name", ["QLearning", "DQN"])


class Plain(gym.Env):
    observation_space, action_space = spaces.Discrete(S), spaces.Discrete(A)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 1.0, True, False, {}


@each_family
@pytest.mark.parametrize("n_envs", [None, 3])
def test_seeds_fit_an_int32_and_differ(name, n_envs):
    seeds = []

    class Seeded(Plain):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                seeds.append(np.int32(seed))
            return super().reset()

    for seed in 0, 1, 2**100:
        agent = make(name, SyncVectorEnv([Seeded] * n_envs) if n_envs else Seeded(), seed=seed)
        agent.learn(steps=3)
        agent.evaluate(episodes=1)
    assert len(set(seeds)) == 6 * (n_envs or 1)
    assert min(seeds) >= 0


def _listing(indices):
    class Listing(Plain):
        def reset(self, *, seed=None, options=None):
            return 0, {"legal": indices}

    return Listing


_ROWS = [0, 1], [0, 1], [0.0, 0.0], [1, 0], [False, False]
_RAGGED = [[0, 1], *[[1]] * (S - 1)]


@pytest.mark.parametrize(
    "call",
    [
        lambda: make("QLearning", valid=_RAGGED),
        lambda: make("QLearning").act(0, valid=[1]),
        lambda: make("QLearning").act(0, valid={0, 1}),
        lambda: make("QLearning").act([0, 1], valid=[[0, 1], [1]]),
        lambda: make("QLearning", n_actions=3).act(0, valid=np.arange(3)),
        lambda: make("QLearning").observe(0, 0, 0.0, 1, False, next_valid=[1]),
        lambda: make("QLearning").greedy_policy(valid=_RAGGED),
        lambda: make("QLearning", _listing([1])(), valid="legal").learn(steps=1),
        lambda: make("QLearning", _listing([1])(), valid="legal").evaluate(),
        lambda: make("QLearning", SyncVectorEnv([_listing([1])] * 2), valid="legal").learn(steps=1),
        lambda: make("DQN", Plain(), valid=lambda state: [1]).learn(steps=1),
        lambda: make("DQN", Plain()).act(0, valid=[1]),
        lambda: fastrl.MDP(np.full((S, A, S), 1 / S), np.zeros((S, A)), valid=_RAGGED),
        lambda: fastrl.q_learning_update(np.zeros((S, A)), *_ROWS, alpha=1, gamma=1, valid=_RAGGED),
        lambda: fastrl.lspi(np.eye(2), *_ROWS[1:3], np.eye(2), _ROWS[4], gamma=0.5, next_valid=[1]),
    ],
)
def test_a_mask_of_indices_is_asked_for_flags(call):
    with pytest.raises((TypeError, ValueError), match=r"valid.*Pass flags, not indices"):
        call()


class NoSeed(Plain):
    def reset(self):
        return 0, {}


class NoInfo(Plain):
    def reset(self, seed=None, options=None):
        return 0


class PairAndNoInfo(Plain):
    observation_space = spaces.MultiDiscrete([S, S])

    def reset(self, seed=None, options=None):
        return np.array([3, 4])


class FourValues(Plain):
    def step(self, action):
        return 1, 1.0, True, {}


HOLDERS = {
    "bare": lambda make_env: make_env(),
    "wrapped": lambda make_env: gym.wrappers.RecordEpisodeStatistics(make_env()),
    "vector": lambda make_env: SyncVectorEnv([make_env] * 2),
}


@each_family
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", [NoSeed, NoInfo, PairAndNoInfo, FourValues])
def test_the_old_gym_api_is_named(name, holder, kind):
    agent = make(name, HOLDERS[holder](kind))
    for call in agent.evaluate, lambda: agent.learn(steps=5):
        with pytest.raises(TypeError, match=r"old gym API.*Gymnasium's.*shimmy"):
            call()
    assert agent.steps == 0


@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_envs_own_bug_is_not_blamed_on_the_api(method):
    def faulty(*arguments, **options):
        if method == "reset":
            _, _ = range(3)
        _, _, _, _, _ = range(4)

    with pytest.raises(ValueError, match="values to unpack"):
        make("QLearning", type("Faulty", (Plain,), {method: faulty})()).learn(steps=1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Plain, r"the class Plain; pass an object, Plain\(\)"),
        (SimpleNamespace(reset=print, step=print), r"a subclass of gymnasium\.Env"),
        (type("Bare", (gym.Env,), {})(), "env.observation_space is None; expected one of gym"),
    ],
)
def test_what_is_almost_an_env(env, message):
    with pytest.raises(TypeError, match=message):
        make("QLearning", env)


class Showing(Plain):
    """Always shows one observation, and notes the actions that it gets."""

    def __init__(self, space, observation):
        self.observation_space, self.shown, self.actions = space, observation, []

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        self.actions.append(action)
        return self.shown, 1.0, False, len(self.actions) % 4 == 0, {}


_PAIRS = spaces.Tuple([spaces.Discrete(S)] * 2)
_KEYED = spaces.Dict(cell=spaces.Discrete(S))


@each_family
@pytest.mark.parametrize(
    ("space", "given", "meant"),
    [
        (spaces.Discrete(S), np.array([3]), 3),
        (spaces.Discrete(S), [3], 3),
        (spaces.MultiDiscrete([S, S]), np.array([[1, 2]]), np.array([1, 2])),
        (spaces.MultiDiscrete([S, S]), (1, 2), np.array([1, 2])),
        (_PAIRS, np.array([1, 2]), (1, 2)),
        (_PAIRS, (np.array([1]), np.array([2])), (1, 2)),
        (_KEYED, {"cell": np.array([3])}, {"cell": 3}),
    ],
)
def test_one_observation_in_another_form_teaches_the_same(name, space, given, meant):
    results = []
    for observation in given, meant:
        agent = make(name, env := Showing(space, observation))
        agent.learn(steps=12)
        assert {np.shape(action) for action in env.actions} == {()}
        results.append((env.actions, agent.values(meant).tolist()))
    assert results[0] == results[1]


@each_family
@pytest.mark.parametrize(
    ("space", "given"),
    [
        (spaces.Discrete(S), (1, 2)),
        (spaces.Discrete(S), np.arange(S) % 2),
        (spaces.MultiDiscrete([S, S]), np.ones((3, 2), int)),
        (spaces.MultiBinary((2, 3)), np.ones((3, 2), int)),
        (_PAIRS, [(1, 2), (3, 4)]),
        (_KEYED, {"cell": np.array([1, 2])}),
    ],
)
def test_one_env_is_never_a_batch(name, space, given):
    agent = make(name, env := Showing(space, given))
    for call in agent.evaluate, lambda: agent.learn(steps=5):
        with pytest.raises(ValueError, match=r"env gave the observation .* not one element of its"):
            call()
    assert not env.actions


def test_a_policy_function_gets_the_envs_own_kind_of_tuple():
    env = Showing(_PAIRS, namedtuple("Cell", "row column")(0, 1))
    make("DeepSarsa", env, policy=lambda cell: cell.column).learn(steps=3)
    assert env.actions == [1, 1, 1]


def _forbidding():
    return gym.wrappers.TransformReward(Plain(), lambda reward: -np.inf)


@each_family
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_reward_of_minus_infinity_points_to_masks(name, holder):
    agent = make(name, HOLDERS[holder](_forbidding))
    for call in (
        agent.evaluate,
        lambda: agent.learn(steps=5),
        lambda: agent.observe(0, 0, -np.inf, 1, False, env_index=0),
        lambda: agent.observe([0, 0], [0, 0], [0, -np.inf], [1, 1], False, env_index=0),
    ):
        with pytest.raises(ValueError, match=r"reward.* -inf.*valid="):
            call()


@pytest.mark.parametrize(
    "build",
    [
        fastrl.QLearning,
        lambda env: fastrl.QLearning(env, features=lambda state: state),
        fastrl.DQN,
        lambda env: fastrl.ReplayBuffer.for_env(env, 8),
    ],
)
@pytest.mark.parametrize("odd", [spaces.Space(), spaces.Sequence(spaces.Discrete(2))])
def test_a_part_without_a_fixed_size_is_named_with_its_remedy(build, odd):
    space = spaces.Dict(cell=spaces.Discrete(S), notes=spaces.Dict(log=odd))
    with pytest.raises(TypeError, match=r"observation\['notes'\]\['log'\].*\(env, \['cell'\]\)"):
        build(Showing(space, None))
    with pytest.raises(TypeError, match=r"observation space.*TransformObservation"):
        build(Showing(odd, None))


class Undeclared(gym.vector.VectorWrapper):
    """Hides that its env resets within a step."""

    def __init__(self, make_env, keep_info):
        super().__init__(SyncVectorEnv([make_env] * 2, autoreset_mode="SameStep"))
        self.metadata, self.keep_info = {"autoreset_mode": "NextStep"}, keep_info

    def step(self, actions):
        *outcome, info = super().step(actions)
        return *outcome, info if self.keep_info else {}


class Ticking(gym.vector.VectorEnv):
    """Declares no mode, pays at every step, and begins a new episode at once after every third."""

    metadata = {}  # noqa: RUF012
    single_observation_space, single_action_space = Plain.observation_space, Plain.action_space
    observation_space, action_space = spaces.MultiDiscrete([S]), spaces.MultiDiscrete([A])
    num_envs, time = 1, 0

    def reset(self, *, seed=None, options=None):
        return np.array([0]), {}

    def step(self, actions):
        self.time = (self.time + 1) % 3
        return np.array([self.time]), np.ones(1), np.array([not self.time]), np.zeros(1, bool), {}


@pytest.mark.parametrize(
    ("make_env", "sign"),
    [
        (lambda: Undeclared(Plain, keep_info=True), "has a final observation"),
        (lambda: Undeclared(Plain, keep_info=False), "ends another"),
        (Ticking, "has a reward"),
    ],
)
def test_a_vector_env_without_the_reset_steps_of_its_mode_is_refused(make_env, sign):
    with pytest.raises(ValueError, match=f"reads as NextStep, but .*{sign}"):
        make("QLearning", make_env()).learn(steps=20)


def test_a_wrapper_may_pay_for_a_reset_step():
    env = gym.wrappers.vector.TransformReward(SyncVectorEnv([Plain] * 2), lambda r: r - 3)
    assert set(make("QLearning", env).learn(episodes=6).returns) == {-2}


@each_family
def test_observe_refuses_a_declared_reset_step_that_follows_no_final_observation(name):
    agent = make(name, n_envs=2, autoreset_mode="NextStep")
    agent.observe([0, 0], [1, 1], 0.0, [1, 2], [True, False], False)
    agent.observe([4, 2], [1, 1], 0.0, [0, 3], False, [False, True])  # Any state could end env 0.
    with pytest.raises(ValueError, match="should only reset env 1, but it does not start from"):
        agent.observe([0, 0], [1, 1], 0.0, [1, 1], False, False)
    agent.observe([0, 3], [1, 1], 0.0, [1, 0], False, False)
    assert agent.steps == 4
