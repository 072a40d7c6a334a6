import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastrl.kernels import bellman

from ..models import generators, models


@given(models())
def test_packed_outcomes_are_the_normalised_model(model):
    packed, (S, A) = model.mdp()._outcomes, model.valid.shape
    unpacked = np.zeros((S * A, 2 * S))
    rows = np.repeat(np.arange(S * A), np.diff(packed.first))
    np.add.at(unpacked, (rows, packed.successor), packed.probability)

    P = model.P.astype(float) / model.P.astype(float).sum(axis=2, keepdims=True)
    P[~model.valid] = P[model.terminal] = 0
    expected = np.concatenate([P * ~model.terminal, P * model.terminal], axis=2)
    np.testing.assert_allclose(unpacked.reshape(S, A, -1), expected, rtol=1e-14)
    rewards = np.where(model.valid, model.exact()[1].astype(float), -np.inf)
    np.testing.assert_allclose(packed.reward, rewards, atol=1e-14 * abs(model.R).max())


@given(models(), generators, st.floats(0, 1))
def test_backups(model, rng, gamma):
    P, R = (x.astype(float) for x in model.exact())
    v, live = rng.normal(size=len(P)), ~model.terminal
    expected = np.where(model.valid, R + gamma * P @ v, -np.inf)
    best, tolerance = expected.max(axis=1)[live], {"atol": 1e-13 * (1 + abs(model.R).max())}

    packed, padded = model.mdp()._outcomes, np.concatenate([v, 0 * v])
    q, improved = np.empty(R.shape), np.zeros(len(P))
    bellman.action_values(packed, padded, gamma, q)
    summary = bellman.optimal_sweep(packed, padded, gamma, improved)
    np.testing.assert_allclose(q, expected, **tolerance)
    np.testing.assert_allclose(improved[live], best, **tolerance)
    change, scale = best - v[live], max(*abs(best), *abs(v[live]))
    np.testing.assert_allclose(summary, [change.min(), change.max(), scale], **tolerance)
