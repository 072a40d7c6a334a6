import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl
from fastrl._core.history import EpisodeLog


def group_means(values, group):
    return values[: len(values) // group * group].reshape(-1, group).mean(axis=1)


@given(st.integers(1, 40), st.lists(st.integers(0, 300), max_size=8), st.booleans())
def test_means_do_not_depend_on_how_episodes_arrive(most, pieces, reads):
    returns = np.random.default_rng(0).normal(size=sum(pieces))
    log, at_once = EpisodeLog(0, most), EpisodeLog(len(returns), most)
    for piece in np.split(returns, np.cumsum(pieces)):
        for total in piece:
            log.append(total, log.count)
        if reads:
            log.settle()
    for k, total in enumerate(returns):
        at_once.append(total, k)
    history = log.closed()
    assert history.returns.tobytes() == at_once.closed().returns.tobytes()
    assert history.group == next(g for g in 2 ** np.arange(20) if len(returns) // g <= most)
    assert len(history) == len(returns)
    np.testing.assert_allclose(history.returns, group_means(returns, history.group), atol=1e-15)
    assert history.lengths.tolist() == group_means(np.arange(len(returns)), history.group).tolist()


@pytest.mark.parametrize("most", [1000, 70_000])
def test_a_long_run_keeps_its_curve(most, tmp_path):
    whole, agent = (fastrl.QLearning("Taxi-v4", seed=0) for _ in range(2))
    each = whole.learn(episodes=300_001, max_history=None)
    history = agent.learn(episodes=300_001, max_history=most)
    assert (each.group, len(each.returns), len(history)) == (1, 300_001, 300_001)
    assert most // 2 <= len(history.returns) <= most
    np.testing.assert_array_equal(history.returns, group_means(each.returns, history.group))
    np.testing.assert_array_equal(history.lengths, group_means(each.lengths, history.group))
    np.testing.assert_array_equal(agent.q, whole.q)
    assert f"300,001 episodes as means of {history.group}," in repr(history)
    agent.save(tmp_path / "agent")
    for other in fastrl.load(tmp_path / "agent"), pickle.loads(pickle.dumps(agent)):
        assert repr(other.history) == repr(history)
        np.testing.assert_array_equal(other.history.lengths, history.lengths)


def test_a_history_that_a_callback_kept_does_not_change():
    agent, seen = fastrl.QLearning("Taxi-v4", seed=0), []
    agent.learn(
        steps=10**15,
        max_history=64,
        callback=lambda a: seen.append((a.history, a.history.returns.copy())) or len(seen) < 4,
    )
    assert seen[0][0].group < seen[-1][0].group
    for history, returns in seen:
        np.testing.assert_array_equal(history.returns, returns)


@pytest.mark.long
def test_a_billion_episodes_fit_in_half_a_gibibyte():
    bandit = fastrl.MDP(np.array([[[0.0, 1]], [[0, 1]]]), [1.0, 0], terminal=[False, True])
    agent = fastrl.QLearning(bandit, seed=0)
    tracemalloc.start()
    history = agent.learn(steps=10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(history), history.returns.min()) == (10**9, 1)
    assert peak < 0.51 * 2**30


def test_ctrl_c_as_a_run_closes_leaves_its_history_and_an_agent_that_can_learn(monkeypatch):
    def interrupted(log):
        raise KeyboardInterrupt

    agent = fastrl.QLearning("Taxi-v4", seed=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(EpisodeLog, "closed", interrupted)
        agent.learn(episodes=3)
    assert len(agent.history) == 3
    assert len(agent.learn(episodes=2)) == 2
