"""Reading a log and estimating a policy's value from it, beside pandas and NumPy."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest

import fastrl

from .harness import Contender, Target

S, A, RESAMPLES = 200, 5, 1000


@cache
def logged(rows):
    """A shuffled frame with text labels, as pandas reads it from a file. Episodes last 10 steps."""
    rng = np.random.default_rng(0)
    done = rng.random(rows) < 0.1
    done[-1] = True
    episode = np.append(0, done.cumsum()[:-1])
    frame = pd.DataFrame(
        {
            "episode": pd.Series(episode).map("patient {:07}".format),
            "time": np.arange(rows) - np.searchsorted(episode, episode),
            "state": pd.Series(rng.integers(S, size=rows)).map("state {:03}".format),
            "action": pd.Series(rng.integers(A, size=rows)).map("dose {}".format),
            "reward": rng.integers(3, size=rows) / 2,
            "done": done,
        }
    )
    return pd.read_csv(io.StringIO(frame.sample(frac=1, random_state=0).to_csv(index=False)))


def read_with_pandas(frame):
    """Number the labels, sort the numbers, check them, and find each row's next state."""
    if frame.isna().any(axis=None):
        raise ValueError("an empty cell")
    episode, state, action = (
        pd.factorize(frame[name], sort=True)[0] for name in ("episode", "state", "action")
    )
    key = episode * (frame.time.max() + 1) + frame.time.to_numpy()
    order = np.argsort(key)
    episode, state, action = episode[order], state[order], action[order]
    reward, done = frame.reward.to_numpy()[order], frame.done.to_numpy()[order]
    last = np.append(np.diff(episode) != 0, True)
    if (np.diff(key[order]) == 0).any() or (done & ~last).any():
        raise ValueError("two rows at one time, or a row after termination")
    return state, action, reward, np.where(last, state, np.roll(state, -1)), done


def test_reading(race, quick):
    frame = logged(5000 if quick else 1_000_000)

    def read():
        return fastrl.Dataset(frame, terminated="done")

    ours = Contender("fastrl", read, answer=lambda: read().transitions[:5])
    peer = Contender("pandas", lambda: read_with_pandas(frame))
    race("O1 read 1M shuffled rows of text", ours, Target([peer], 3), rounds=7)


def importance_sampling_with_numpy(steps, policy, rng):
    """Weighted per-decision sampling. A resample is a row of counts, so all are matrix products."""
    state, action, reward, _, done = steps
    episode = np.append(0, done.cumsum()[:-1])
    time, n = np.arange(len(done)) - np.searchsorted(episode, episode), episode[-1] + 1
    counts = np.bincount(state * A + action, minlength=S * A).reshape(S, A)
    ratios, rewards = np.ones((n, time.max() + 1)), np.zeros((n, time.max() + 1))
    ratios[episode, time] = (policy * counts.sum(axis=1, keepdims=True) / counts)[state, action]
    rewards[episode, time] = reward
    weights = ratios.cumprod(axis=1)
    both = np.hstack([weights * rewards, weights])

    def values(times_drawn):
        above, below = np.hsplit(times_drawn @ both, 2)
        return (above / below).sum(axis=1)

    resampled = [
        values(
            np.array([np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(50)], "d")
        )
        for _ in range(RESAMPLES // 50)
    ]
    return values(np.ones((1, n)))[0], *np.quantile(resampled, [0.025, 0.975])


def model_with_numpy(steps, policy, rng):
    """Each resample weighs the rows by their episodes' counts, and solves its own model."""
    state, action, reward, next_state, done = steps
    episode = np.append(0, done.cumsum()[:-1])
    pair, n = state * A + action, episode[-1] + 1
    outcome, starts = pair * (S + 1) + np.where(done, S, next_state), state[np.roll(done, 1)]

    def value(times_drawn):
        weight = times_drawn[episode]
        counts = np.bincount(outcome, weight, S * A * (S + 1)).reshape(S, A, S + 1)
        share = policy / counts.sum(axis=2).clip(1)
        chain = np.einsum("sa,san->sn", share, counts[..., :S])
        earned = (share * np.bincount(pair, weight * reward, S * A).reshape(S, A)).sum(axis=1)
        return times_drawn @ np.linalg.solve(np.eye(S) - chain, earned)[starts] / n

    draws = (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(RESAMPLES))
    resampled = [value(times_drawn.astype(float)) for times_drawn in draws]
    return value(np.ones(n)), *np.quantile(resampled, [0.025, 0.975])


@pytest.mark.parametrize(
    ("method", "plain"),
    [("auto", model_with_numpy), ("importance_sampling", importance_sampling_with_numpy)],
)
def test_estimating(race, quick, method, plain):
    frame = logged(20_000 if quick else 1_000_000)
    steps, rng = read_with_pandas(frame), np.random.default_rng(0)
    policy = 0.95 / A + 0.05 * np.eye(A)[rng.integers(A, size=S)]
    unread = []

    def estimate():
        found = fastrl.evaluate_offline(unread.pop(), policy, gamma=1, method=method, seed=0)
        return found.value, *found.interval

    def read():
        """A Dataset keeps its counts, so each run gets a new one."""
        unread.append(fastrl.Dataset(frame, terminated="done"))

    estimate.setup = read
    ours, peer = (
        Contender("fastrl", estimate),
        Contender("NumPy", lambda: plain(steps, policy, rng)),
    )
    _, low, high = ours.result()
    name = f"O1 estimate from 1M rows with 1,000 resamples, {method}"
    race(name, ours, Target([peer], 10), rounds=3, atol=0.12 * (high - low))


@pytest.mark.parametrize("rows", [1_000_000, 10_000_000])
def test_rows_per_second(race, quick, rows):
    """The rate should not fall as the log grows."""
    n, rng = rows // 1000 if quick else rows, np.random.default_rng(0)
    episode, time = np.divmod(rng.permutation(n), 10)
    table = {"episode": episode, "time": time, "reward": rng.random(n)}
    table |= {"state": rng.integers(S, size=n), "action": rng.integers(A, size=n)}

    def study():
        train, test = fastrl.Dataset(table, terminated=True).split(seed=0)
        better = fastrl.improve_policy(train, gamma=1)
        return fastrl.evaluate_offline(test, better, gamma=1, seed=0).value

    name = f"O1 read, split, improve and evaluate {rows:,} numbered rows"
    race(name, Contender("fastrl", study, work=n), Target([]), rounds=3)
