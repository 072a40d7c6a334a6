from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl
from fastrl.kernels.envs.simulator import SLOT, fill_thresholds

weights = st.lists(st.sampled_from([1, 2, 3]) | st.floats(1e-12, 1e3), min_size=0, max_size=30)


@given(st.lists(weights, min_size=1, max_size=4))
def test_alias_slots_give_each_outcome_its_probability(rows):
    first = np.cumsum([0, *map(len, rows)])
    probability = np.array([weight / sum(row) for row in rows for weight in row])
    slots = np.zeros(len(probability), SLOT)
    slots["successor"], slots["reward"] = np.arange(len(slots)), -np.arange(len(slots))
    fill_thresholds(first, probability, slots, np.empty(max(map(len, rows))))

    implied = np.zeros(len(slots))
    for row, offset in zip(rows, first, strict=False):
        for slot in slots[offset : offset + len(row)]:
            own = int(slot["threshold"]) / 2**64
            implied[slot["successor"]] += own / len(row)
            implied[slot["alias_successor"]] += (1 - own) / len(row)
            assert slot["alias_reward"] == -float(slot["alias_successor"])
    np.testing.assert_allclose(implied, probability, rtol=1e-9, atol=1e-15)


def test_starts_and_outcomes_are_drawn_with_their_probabilities():
    """The return, 10·state + outcome, tells what was drawn. One successor is listed three times."""
    start, outcome, n = [0.2, 0.0, 0.8], [0.05, 0.25, 0.7], 200_000
    state, k = np.divmod(np.arange(9), 3)
    mdp = fastrl.MDP.from_outcomes(
        state=state,
        action=0 * state,
        probability=outcome * 3,
        reward=10 * state + k,
        next_state=0 * state,
        terminated=[True] * 9,
        start=start,
    )
    counts = Counter(fastrl.QLearning(mdp, seed=0).learn(episodes=n).returns.tolist())
    for s, j in zip(state, k, strict=True):
        expected = n * start[s] * outcome[j]
        assert counts[10 * s + j] == pytest.approx(expected, abs=4 * expected**0.5)
