"""The estimators as their papers write them, on episodes that are lists of (s, a, r, p)."""

import numpy as np


def episodes_of(data):
    groups = data.to_frame().groupby("episode")[["state", "action", "reward", "probability"]]
    return [list(rows.itertuples(index=False)) for _, rows in groups]


def fitted_q(episodes, policy, gamma):
    """Regress on r + γ·v[s′] until nothing changes. All episodes terminate."""
    rows = [
        (s, a, r, episode[t + 1][0] if t + 1 < len(episode) else -1)
        for episode in episodes
        for t, (s, a, r, _) in enumerate(episode)
    ]
    s, a, r, later = map(np.array, zip(*rows, strict=True))
    q, counts = np.zeros((2, *policy.shape))
    np.add.at(counts, (s, a), 1)
    while True:
        sums = np.zeros(policy.shape)
        np.add.at(sums, (s, a), r + gamma * np.append((policy * q).sum(axis=1), 0)[later])
        if np.abs(sums / counts - q).max() < 1e-12:
            return q
        q = sums / counts


def model_based(episodes, policy, gamma):
    v = (policy * fitted_q(episodes, policy, gamma)).sum(axis=1)
    return np.mean([v[episode[0][0]] for episode in episodes])


def weighted_doubly_robust(episodes, policy, gamma, qs=None):
    """With no action values `qs`, one table for each episode, it is per-decision sampling."""
    qs = np.zeros((len(episodes), *policy.shape)) if qs is None else qs
    weights, total = np.ones(len(episodes)), 0.0
    for t in range(max(map(len, episodes))):
        before, going = weights / weights.sum(), [i for i, e in enumerate(episodes) if t < len(e)]
        for i in going:
            s, a, _, p = episodes[i][t]
            weights[i] *= policy[s, a] / p
        now = weights / weights.sum()
        for i in going:
            s, a, r, _ = episodes[i][t]
            total += gamma**t * (now[i] * (r - qs[i][s, a]) + before[i] * policy[s] @ qs[i][s])
    return total


def percentile_interval(data, policy, gamma, seed, resamples=200):
    """The usual 95% bootstrap interval of weighted per-decision sampling, with no widening."""
    frame, n, rng = data.to_frame(), data.n_episodes, np.random.default_rng(seed)
    episode, time = frame.episode.to_numpy(), frame.time.to_numpy()
    ratios, rewards = np.ones((n, time.max() + 1)), np.zeros((n, time.max() + 1))
    ratios[episode, time] = policy[frame.state, frame.action] / frame.probability
    rewards[episode, time] = frame.reward * gamma**time
    weights = ratios.cumprod(axis=1)
    drawn = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(resamples)]
    above, below = np.array(drawn, float) @ np.array([weights * rewards, weights])
    return np.quantile((above / below.clip(1e-300)).sum(axis=1), [0.025, 0.975])
