"""What simulators need: masks, durations, interleaved streams, and actions of their own."""

import copy
import pickle

import numpy as np
import pytest

import fastrl

from ... import textbook
from ..episodes import assert_close, random_rows
from ..test_agents import ALL, POLICY, SPREADS, VALID, each, table
from .loops import bare, own_loop, simulate_masked

POLICIES_KNOWN = [(k, o) for k, o in ALL if "target_policy" not in o or "policy" in o]
DRAWLESS = [
    (k, o)
    for k, o in POLICIES_KNOWN
    if k is not fastrl.DoubleQLearning and "resample_next_action" not in o
]


def feed(agent, row, **options):
    agent.observe(row.s, row.a, row.r, row.s2, row.terminated, row.truncated, **options)


@each([(k, o) for k, o in POLICIES_KNOWN if not isinstance(o.get("target_policy"), str)])
def test_a_mask_at_each_call_equals_one_known_ahead(learner, options):
    expected, agent = own_loop(learner, options), bare(learner, options, valid=None)
    if hasattr(agent, "v") and "policy" not in options:
        simulate_masked(agent, 20_000)  # an even draw takes other bits than one from a table
        exact = fastrl.evaluate_policy(
            expected._spec.mdp, VALID / VALID.sum(1)[:, None], gamma=0.99
        )
        assert np.corrcoef(agent.v[agent.v != 0], exact.v[agent.v != 0])[0, 1] > 0.7
        return
    simulate_masked(agent)
    hidden = table(agent) if hasattr(agent, "v") else np.where(VALID, agent.q, -np.inf)
    np.testing.assert_array_equal(hidden[:13], table(expected)[:13])


def test_a_mask_holds_only_for_its_call():
    agent = fastrl.QLearning(n_states=1, n_actions=3, alpha=1, gamma=0.5, epsilon=0)
    agent.q = [[8, 4, 2]]
    assert [agent.act(0, valid=mask) for mask in ([0, 1, 1], [0, 0, 1], None)] == [1, 2, 0]
    agent.observe(0, 0, 1, 0, False, next_valid=[False, True, True])
    assert agent.q.tolist() == [[3, 4, 2]]


def test_a_mask_binds_the_policy():
    agent = bare(fastrl.Sarsa, {"policy": POLICY})
    with pytest.raises(ValueError, match="the policy can take an action that the mask forbids"):
        agent.act(1, valid=[1, 0, 1, 1])
    agent = fastrl.TDPrediction(n_states=1, n_actions=3, seed=0)
    drawn = agent.act(np.zeros(3000, int), valid=np.tile([True, False, True], (3000, 1)))
    assert np.bincount(drawn) == pytest.approx([1500, 0, 1500], abs=100)


def test_a_duration_is_a_power_of_gamma():
    rng = np.random.default_rng(0)
    rows, durations = (
        random_rows(rng, VALID, 200, 10),
        rng.exponential(2, 200) * (rng.random(200) < 0.9),
    )
    agent, q = bare(fastrl.QLearning, {}, gamma=0.9), np.where(VALID, 0.0, -np.inf)
    for row, duration in zip(rows, durations, strict=True):
        feed(agent, row, duration=duration)
        q[row.s, row.a] += 0.1 * (
            row.r + 0.9**duration * q[row.s2].max() * (not row.terminated) - q[row.s, row.a]
        )
    assert_close(agent.q, q)


@pytest.mark.parametrize("options", [{"n_steps": 3}, {"lam": 1}, {"lam": 1, "view": "forward"}])
def test_durations_add_up_along_a_return(options):
    agent = fastrl.Sarsa(n_states=3, n_actions=1, alpha=1, gamma=0.5, **options)
    for state, reward, duration in (0, 1, 2), (1, 8, 0.5), (2, 2**5.5, 7):
        agent.observe(state, 0, reward, state + 1, state == 2, duration=duration)
    assert agent.q[:, 0] == pytest.approx([1 + 2 + 8, 8 + 32, 2**5.5])


@each(DRAWLESS)
def test_streams_in_separate_states_learn_as_if_alone(learner, options):
    rng = np.random.default_rng(0)
    tiled = {k: np.tile(x, (3, 1)) if np.ndim(x) else x for k, x in options.items()}
    sizes = {"n_states": 45, "n_actions": 4, "valid": np.tile(VALID, (3, 1))}
    together, alone = (
        learner(**sizes, n_envs=3, **tiled),
        [bare(learner, options) for _ in range(3)],
    )
    streams = [iter(random_rows(rng, VALID, 200, 12, truncations=False)) for _ in alone]
    for step, k in enumerate(rng.integers(3, size=200)):
        feed(alone[k], row := next(streams[k]))
        feed(together, row._replace(s=row.s + 15 * k, s2=row.s2 + 15 * k), env_index=k)
        if step == 100:
            together = pickle.loads(pickle.dumps(together))
    assert_close(table(together), np.vstack([table(agent) for agent in alone]))


@pytest.mark.parametrize("trace", ["accumulating", "replacing"])
@pytest.mark.parametrize("n_envs", [4, 33])  # A few keep their traces apart, and many swap them.
def test_streams_share_values_but_not_traces(trace, n_envs):
    rng = np.random.default_rng(0)
    agent = fastrl.TDPrediction(n_states=15, n_envs=n_envs, lam=0.9, trace=trace)
    v, z = np.zeros(15), np.zeros((n_envs, 15))
    streams = [random_rows(rng, VALID[:, :1], 1200 // n_envs, 40) for _ in z]
    for rows in zip(*streams, strict=True):
        s, a, r, s2, _, terminated, truncated = map(np.array, zip(*rows, strict=True))
        agent.observe(s, a, r, s2, terminated, truncated)
        for k, row in enumerate(rows):
            z[k, row.s] = 1 + z[k, row.s] * (trace == "accumulating")
            v += 0.1 * (row.r + 0.99 * v[row.s2] * (not row.terminated) - v[row.s]) * z[k]
            z[k] *= 0.99 * 0.9 * (not (row.terminated or row.truncated))
        agent = pickle.loads(pickle.dumps(agent)) if rng.random() < 0.1 else agent
    assert_close(agent.v, v)


@pytest.mark.parametrize("features", [None, pytest.param(np.eye(15), marks=pytest.mark.long)])
@pytest.mark.parametrize("trace", ["accumulating", "dutch"])
def test_few_streams_learn_as_the_first_few_of_many(trace, features):
    rng = np.random.default_rng(0)
    options = {"n_states": 15, "n_actions": 4, "lam": 0.9, "trace": trace, "features": features}
    few, many = (fastrl.Sarsa(**options, n_envs=n, seed=0) for n in (3, 33))
    streams = [iter(random_rows(rng, VALID, 900, 150)) for _ in range(3)]
    for step, k in enumerate(rng.integers(3, size=900)):
        row = next(streams[k])
        feed(few, row, env_index=k)
        feed(many, row, env_index=k)
        if step == 400:
            for agent in few, many:
                setattr(agent, "q" if features is None else "weights", np.arange(60).reshape(15, 4))
    assert_close(few.q, many.q)


@pytest.mark.parametrize("spread", SPREADS[:3])
def test_sarsa_learns_from_the_action_that_was_taken(spread):
    agent, rows = (
        bare(fastrl.Sarsa, spread),
        random_rows(np.random.default_rng(0), VALID, 99, 9, False),
    )
    rows[-1] = rows[-1]._replace(terminated=True)
    start, rule = agent.q, textbook.Rule("sarsa", 0.1, 0.99)
    for row in rows:
        agent.act(row.s)
        feed(agent, row)
    if "lam" in spread:
        assert_close(agent.q, textbook.backward_view(start, rows, rule, 0.8, "accumulating"))
    else:
        assert_close(agent.q, textbook.n_step(start, rows, rule, spread.get("n_steps", 1)))


@each([(fastrl.Sarsa, s) for s in SPREADS] + [(fastrl.MonteCarlo, {})])
def test_end_episode_is_a_late_truncation(learner, options):
    early, late = (bare(learner, options, n_envs=2) for _ in range(2))
    for k, row in enumerate(random_rows(np.random.default_rng(0), VALID, 60, 6)):
        feed(early, row, env_index=1)
        feed(late, row._replace(truncated=False), env_index=1)
        late.end_episode(0)
        if row.truncated:
            late.end_episode([None, 1, [0, 1]][k % 3])
    assert early.q.tobytes() == late.q.tobytes()


def test_q_shows_an_episode_of_one_step_as_soon_as_it_is_ended():
    agent = fastrl.MonteCarlo(n_states=2, n_actions=2, target_policy="greedy")
    agent.observe(0, 0, 1.0, 1, False)
    assert agent.q[0, 0] == 0
    agent.end_episode()
    assert agent.q[0, 0] == 1


def test_a_reset_that_no_flag_announced_is_refused():
    agent = bare(fastrl.Sarsa, {"lam": 0.8})
    agent.observe(1, 0, 1.0, 2, False)
    with pytest.raises(ValueError, match=r"call end_episode\(\) after a reset \(state is 3"):
        agent.observe(3, 0, 1.0, 4, False)
    agent.end_episode()
    agent.observe(3, 0, 1.0, 4, True)
    assert agent.q[[1, 3], 0].tolist() == [0.1, 0.1]


def test_no_credit_passes_between_the_callers_episode_and_the_envs():
    agent = own_loop(fastrl.Sarsa, {"lam": 0.8}, steps=0)
    agent.observe(13, 0, 0.0, 14, False)
    agent.learn(steps=50)
    assert agent.q[13, 0] == 0
    assert agent.q[0, 0] != 0


@each([(fastrl.QLearning, {}), (fastrl.Sarsa, {"lam": 0.8})])
def test_a_greedy_action_is_the_first_best_and_draws_nothing(learner, options):
    agent = own_loop(learner, options, steps=25)
    untouched = copy.deepcopy(agent)
    assert agent.act(range(13), greedy=True).tolist() == agent.greedy_policy()[:13].tolist()
    assert agent.act([0] * 50).tolist() == untouched.act([0] * 50).tolist()


def test_each_stream_has_its_exploring_start():
    agent = fastrl.MonteCarlo(n_states=1, n_actions=9, n_envs=500, exploring_starts=True, seed=0)
    agent.q = [np.arange(9)]
    first, second = (agent.act(np.zeros(500, int)) for _ in range(2))
    assert (len(set(first)), set(second)) == (9, {8})


def test_what_would_ignore_a_calls_mask_refuses():
    for agent in (
        bare(fastrl.MonteCarlo, {"target_policy": "greedy"}),
        bare(fastrl.TDPrediction, {"target_policy": POLICY}),
    ):
        with pytest.raises(ValueError, match="importance sampling takes no mask"):
            agent.act(1, valid=VALID[0])
    agent = fastrl.QLearning(n_states=1, n_actions=2)
    agent.act(0, greedy=True, valid=[0, 1])
    assert agent.greedy_policy().tolist() == [0]
    agent.observe(0, 1, -1, 0, False, next_valid=[0, 1])
    with pytest.raises(ValueError, match="masks step by step"):
        agent.greedy_policy()
    assert agent.greedy_policy(valid=[[0, 1]]).tolist() == [1]
    masked = fastrl.MDP(np.ones((1, 2, 1)), [[0, -1]], valid=[[0, 1]], time_limit=3)
    assert agent.evaluate(env=masked, episodes=1).tolist() == [-3]
