"""A learner with a table or features that is saved and loaded is one that never stopped."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl import FileFormatError, envs
from fastrl._io import writing
from fastrl._io.kinds import KINDS
from fastrl._io.reading import MismatchError

from ..td.test_agents import ALL, OFF, POLICY, VALID, each, world
from .helpers import contents, edited, pack, peak_of, reloaded, unpacked
from .samples import SAMPLES, corridor, file_of

LEARNERS = [
    name for name, kind in KINDS.items() if kind.module.startswith(("fastrl._td", "fastrl._deep"))
]
TILES = fastrl.TileCoding([-1.2, -0.07], [0.6, 0.07])
SPREADS = [{}, {"n_steps": 3}, {"lam": 0.8, "trace": "dutch"}, {"lam": 0.8, "view": "forward"}]


def bits(agent):
    learnt = agent.weights if agent.features else agent.v if hasattr(agent, "v") else agent.q
    return learnt.tobytes(), agent.steps, agent.history.returns.tolist()


def assert_resumes(make, folder, stretches=(0, 1, 2, 7, 40, 200), **given):
    whole, cut = make(), make()
    for steps in stretches:
        whole.learn(steps=steps), cut.learn(steps=steps)
        cut = reloaded(cut, folder, **given)
        assert bits(cut) == bits(whole)
    assert (type(cut), repr(cut)) == (type(whole), repr(whole))
    return cut


@each(ALL)
def test_every_method_resumes_in_a_model(learner, options, tmp_path):
    assert_resumes(lambda: learner(world(20), **options, seed=0), tmp_path, (1, 6, 41, 50))


def test_schedules_and_later_assignments_are_kept(tmp_path):
    def make():
        agent = fastrl.Sarsa(world(20), alpha=fastrl.ByVisits(0.7), n_steps=3, seed=0)
        agent.learn(steps=30)
        agent.gamma, agent.epsilon = 0.5, fastrl.Exponential(0.9, 0.1, 200)
        agent.target_policy = lambda state: POLICY[state]
        return agent

    assert_resumes(make, tmp_path, target_policy=lambda state: POLICY[state])


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Taxi-v4", {}),
        ("MountainCar-v0", {"features": TILES}),
        ("MountainCar-v0", {"features": TILES, "lam": 0.9}),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("Blackjack-v1", {}),
                ("MountainCar-v0", {"features": TILES, "n_steps": 4}),
                (envs.mountain_car(goal_velocity=0.01), {"features": TILES, **SPREADS[3]}),
                (world(20), {"features": np.eye(15), "n_steps": 3}),
                (world(20), {"features": fastrl.StateAggregation(3, n_states=15), "lam": 0.5}),
            ]
        ),
    ],
)
@pytest.mark.parametrize("passed_again", [False, True])
def test_ids_and_features_resume(env, options, passed_again, tmp_path):
    learner = fastrl.Sarsa if options else fastrl.QLearning
    given = {"env": env} if passed_again else {}
    assert_resumes(lambda: learner(env, **options, seed=0), tmp_path, **given)


def test_a_model_that_is_stepped_for_its_masks_resumes(tmp_path):
    assert_resumes(lambda: fastrl.Sarsa(world(9), valid="action_mask", lam=0.5, seed=0), tmp_path)


def test_a_policy_that_is_asked_at_each_step_must_be_passed_again(tmp_path):
    def policy(car):
        return [0.25, 0, 0.75] if car[1] > 0 else 0

    def make():
        return fastrl.TDPrediction("MountainCar-v0", features=TILES, policy=policy, seed=0)

    assert_resumes(make, tmp_path, policy=policy)
    with pytest.raises(TypeError, match="does not hold its policy; pass policy="):
        fastrl.load(tmp_path / "saved")


@pytest.mark.long
def test_a_users_compiled_env_resumes_once_it_is_passed_again(tmp_path):
    def reset(state, rng):
        state.place = 0
        return 0

    def step(state, action, rng):
        state.place = (state.place + action + rng.integers(0, 2)) % 5
        return state.place, state.pay * action, state.place == 4

    def paying(pay):
        state = np.array((0, pay), [("place", "i8"), ("pay", "f8")])
        return fastrl.CompiledEnv(reset, step, state=state, n_states=5, n_actions=2)

    env = paying(1)
    agent = assert_resumes(lambda: fastrl.Sarsa(env, seed=0), tmp_path, env=env)
    before, bare = contents(tmp_path / "saved"), fastrl.load(tmp_path / "saved")
    with pytest.raises(TypeError, match=r"without its env, CompiledEnv\(step.*pass env="):
        bare.learn(steps=1)
    assert bits(reloaded(bare, tmp_path)) == bits(agent)
    assert contents(tmp_path / "saved") == before
    other = fastrl.load(tmp_path / "saved", paying(-1))  # keeps its own parameters
    assert other.learn(episodes=20).returns.sum() < 0


@pytest.mark.parametrize("features", [None, pytest.param(np.eye(15), marks=pytest.mark.long)])
@pytest.mark.parametrize("spread", SPREADS, ids=str)
@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.ExpectedSarsa, fastrl.QLearning])
def test_streams_with_masks_resume_without_an_env(learner, spread, features, tmp_path):
    def run(between):
        sizes = {"n_states": 15, "n_actions": 4, "n_envs": 3}
        agent = learner(**sizes, **spread, valid=VALID, features=features, epsilon=0.5, seed=0)
        rng, states, masks = np.random.default_rng(0), [0, 1, 2], np.ones((3, 4), bool)
        for t, k in enumerate(rng.integers(3, size=80)):
            action = agent.act(states[k], valid=masks[k], env_index=k)
            reached, masks[k, 1:] = rng.integers(15), rng.random(3) < 0.7
            outcome = rng.normal(), reached, *(rng.random(2) < 0.05)
            agent.observe(states[k], action, *outcome, next_valid=masks[k], env_index=k)
            states[k], agent = reached, between(agent) if t % 9 == 0 else agent
        agent.end_episode()
        return bits(agent)

    assert run(lambda agent: reloaded(agent, tmp_path)) == run(lambda agent: agent)


def lake(**options):
    return gym.make("FrozenLake-v1", is_slippery=False, **options)


def test_with_an_env_object_the_episode_ends_and_a_new_one_begins(tmp_path):
    agent = fastrl.MonteCarlo(gym.wrappers.TransformReward(lake(), lambda _: 1), policy=[0] * 16)
    agent.learn(steps=7)
    bare = reloaded(agent, tmp_path)
    assert (bare.act(0), bare.values(0).tolist()) == (0, [0] * 4)
    with pytest.raises(TypeError, match=r"without its env, <TransformReward.*pass env="):
        bare.learn(steps=1)
    agent.end_episode()
    loaded = reloaded(bare, tmp_path, env=lake(max_episode_steps=300))
    assert loaded.q[0, 0] == agent.q[0, 0] > 6
    loaded.learn(steps=299)
    assert loaded.q[0, 0] == agent.q[0, 0]  # it has room for the longer episode
    assert loaded.learn(episodes=1).lengths.tolist() == [300]
    several = fastrl.load(tmp_path / "saved", gym.vector.SyncVectorEnv([lake] * 3))
    assert several.learn(episodes=3).lengths.tolist() == [100] * 3
    with pytest.raises(ValueError, match="env has 500 states, 6 actions; the agent has 16"):
        fastrl.load(tmp_path / "saved", "Taxi-v4")


@pytest.mark.parametrize("learner", [fastrl.DoubleQLearning, fastrl.Sarsa])
def test_another_model_begins_a_new_episode(learner, tmp_path):
    agent = learner(world(20), seed=0)
    agent.learn(steps=3)
    loaded = reloaded(agent, tmp_path, env=world(2))
    agent.end_episode()
    assert bits(loaded) == bits(agent)
    assert loaded.learn(episodes=9).lengths.max() == 2


def test_observations_are_translated_without_the_env(tmp_path):
    agent = fastrl.QLearning(gym.make("Blackjack-v1"), seed=0)
    agent.learn(steps=500)
    hands = [(20, 10, 0), (13, 2, 1)]
    assert reloaded(agent, tmp_path).values(hands).tolist() == agent.values(hands).tolist()


def test_an_id_is_made_only_if_it_is_registered_already(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Corridor-v0", lambda: corridor().to_gymnasium())
    monkeypatch.setitem(gym.registry, spec.id, spec)
    agent = fastrl.QLearning(spec.id, policy=[1] * 5)
    assert reloaded(agent, tmp_path).learn(episodes=1).lengths.tolist() == [4]

    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    env = unpacked(tmp_path / "saved")[0]["content"]["env"] | {"id": "planted:Other-v0"}
    with pytest.raises(TypeError, match="without its env, Corridor-v0"):
        fastrl.load(edited(tmp_path / "saved", tmp_path / "odd", env=env)).learn(steps=1)


def test_a_function_for_features_is_asked_for():
    with pytest.raises(TypeError, match="does not hold its features; pass features="):
        fastrl.load(file_of("MCPrediction"))


@pytest.mark.parametrize(
    ("kind", "member", "value", "message"),
    [
        ("QLearning", "values", -np.inf, r"values\[0, 0\] is -inf"),
        ("DoubleQLearning", "estimates", np.nan, r"estimates\[0, 0\] is nan"),
        ("DoubleQLearning", "visits", -1, "visits has an entry"),
        ("ExpectedSarsa", "episodes/count", 3, "expected 0 to 2"),
        ("ExpectedSarsa", "episodes/steps/state", 6, "from 0 to 5"),
        ("ExpectedSarsa", "episodes/steps/column", 2, "from 0 to 1"),
        ("ExpectedSarsa", "episodes/next_state", 6, "from 0 to 5"),
        ("ExpectedSarsa", "episodes/next_valid", False, "a state with a valid action"),
        ("MonteCarlo", "episodes/action", 2, "from 0 to 1"),
        ("MCPrediction", "episodes/steps/state", 3, "from 0 to 2"),
        ("TDPrediction", "episodes/traces/entry", 5, "from 0 to 4"),
        ("TDPrediction", "episodes/alpha", -1, "0 or more"),
        ("Sarsa", "episodes/next_state", np.nan, "a finite number"),
        ("DQN", "buffer/actions", 2, "from 0 to 1"),
    ],
)
def test_what_a_kernel_would_follow_is_checked(kind, member, value, message, tmp_path):
    header, arrays = unpacked(file_of(kind))
    arrays[f"{member}.npy"][...] = value
    given = SAMPLES[kind].given()
    with pytest.raises(MismatchError if given else FileFormatError, match=message):
        fastrl.load(pack(tmp_path / "odd", header, arrays), **given)


@pytest.mark.parametrize("name", ["state", "next_start"])
def test_an_episode_cannot_stand_in_a_terminal_state(name, tmp_path):
    header, arrays = unpacked(file_of("QLearning"))
    header["content"]["env"]["episode"][name] = 4
    with pytest.raises(FileFormatError, match=f"{name} is 4; expected a state that is not term"):
        fastrl.load(pack(tmp_path / "odd", header, arrays))


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_loaded_learner_survives_pickle_and_deepcopy(kind):
    sample = SAMPLES[kind]
    loaded = fastrl.load(file_of(kind), **sample.given())
    for twin in copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded)):
        assert sample.facts(twin) == sample.expected


def test_learners_resume_in_a_new_process(tmp_path):
    agents = [
        fastrl.Sarsa(world(20), n_steps=3, **OFF, seed=0),
        fastrl.Sarsa("MountainCar-v0", features=TILES, lam=0.9, seed=0),
        fastrl.DQN("CartPole-v1", learning_starts=20, seed=0),
    ]
    for k, agent in enumerate(agents):
        agent.learn(steps=77)
        agent.save(tmp_path / str(k))
    program = """
import sys, fastrl
for path in sys.argv[1:]:
    agent = fastrl.load(path)
    agent.learn(steps=300)
    agent.save(path)
"""
    subprocess.run([sys.executable, "-c", program, *tmp_path.iterdir()], check=True)
    for k, agent in enumerate(agents):
        agent.learn(steps=300)
        agent.save(tmp_path / "whole")
        assert contents(tmp_path / str(k)) == contents(tmp_path / "whole")


def test_another_threads_learning_cannot_tear_a_file(tmp_path, monkeypatch):
    agent, path, write = fastrl.QLearning(corridor()), tmp_path / "agent", writing.arrays.write

    def checkpoint(agent):
        agent.save(path)
        with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="in another thread"):
            pool.submit(agent.save, path).result()

    agent.learn(steps=5, callback=checkpoint)
    monkeypatch.setattr(writing.arrays, "write", lambda *x: (agent.learn(steps=1), write(*x)))
    with pytest.raises(RuntimeError, match="another thread changed the QLearning"):
        agent.save(path)
    assert fastrl.load(path).steps == 5


@pytest.mark.long
def test_a_learner_above_4_gib_reaches_a_new_process(tmp_path):
    program = """
import sys, fastrl
if sys.argv[2] == "save":
    agent = fastrl.QLearning(n_states=2**20, n_actions=520, n_envs=2, alpha=1)
    agent.observe([0, 2**20 - 1], [1, 519], [2, 3], [0, 0], True)
    agent.save(sys.argv[1])
else:
    agent = fastrl.load(sys.argv[1])
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(agent.values([0, 2**20 - 1]).sum(), peak)
"""
    command = [sys.executable, "-c", program, tmp_path / "agent"]
    reports = [subprocess.check_output([*command, task]).split() for task in ("save", "load")]
    size = (tmp_path / "agent").stat().st_size
    (tmp_path / "agent").unlink()
    assert size > 2**32
    for total, peak in reports:
        assert float(total) == 5
        assert int(peak) * 1024 < 1.1 * size


def test_a_large_table_has_no_second_copy(tmp_path):
    agent = fastrl.QLearning(n_states=50_000, n_actions=40)
    size = agent._state.store.q.nbytes
    assert peak_of(lambda: agent.save(tmp_path / "agent"))[1] < 0.1 * size
    assert peak_of(lambda: fastrl.load(tmp_path / "agent"))[1] < 1.25 * size
