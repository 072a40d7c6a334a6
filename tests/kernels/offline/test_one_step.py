import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl

from ... import reference
from ...models import generators, random_mask

RULES = ["td", "q", "q masked", "sarsa", "epsilon", "epsilon masked", "stochastic", "deterministic"]
unit = st.floats(0, 1)


def random_rows(rng, n, shape):
    s, s2 = rng.integers(shape[0], size=(2, n))
    a, a2 = rng.integers(shape[1], size=(2, n))
    return [s, a, rng.normal(size=n), s2, a2, rng.random(n) < 0.2]


def compare(rule, rng, q, n, alpha=0.3, gamma=0.9, epsilon=0.2):
    q = q[:, :1].copy() if rule == "td" else q
    s, a, r, s2, a2, done = columns = random_rows(rng, n, q.shape)
    valid = random_mask(rng, q.shape) if "masked" in rule else np.ones(q.shape, bool)
    valid[s[::2], a[::2]] = True
    a[:] = np.where(valid[s, a], a, valid.argmax(axis=1)[s])
    policy, actions = (
        rng.dirichlet(np.ones(q.shape[1]), len(q)),
        rng.integers(q.shape[1], size=len(q)),
    )

    def next_value(row, state, action):
        if rule in ("td", "sarsa", "deterministic"):
            return row[actions[state] if rule == "deterministic" else action]
        if rule == "stochastic":
            return sum(p * x for p, x in zip(policy[state], row, strict=True))
        if rule.startswith("q"):
            return max(x for x, allowed in zip(row, valid[state], strict=True) if allowed)
        weights = reference.epsilon_greedy(row, epsilon, valid[state])
        return sum(p * row[b] for b, p in weights.items())

    rows = zip(*(x.tolist() for x in [*columns, np.broadcast_to(gamma, n)]), strict=True)
    expected = reference.one_step_updates(q, rows, alpha, next_value)

    options = {"alpha": alpha, "gamma": gamma} | ({"valid": valid} if "masked" in rule else {})
    if rule == "td":
        fastrl.td_update(q[:, 0], s, r, s2, done, **options)
    elif rule == "sarsa":
        fastrl.sarsa_update(q, s, a, r, s2, a2, done, **options)
    elif rule.startswith("q"):
        fastrl.q_learning_update(q, s, a, r, s2, done, **options)
    else:
        target = {"stochastic": {"policy": policy}, "deterministic": {"policy": actions}}
        options |= target.get(rule, {"epsilon": epsilon})
        fastrl.expected_sarsa_update(q, s, a, r, s2, done, **options)
    # Only an expectation may be summed in another order.
    summed = rule.startswith(("epsilon", "stochastic"))
    np.testing.assert_allclose(q, expected, rtol=0, atol=summed * 50 * np.finfo(q.dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", RULES)
@given(generators, st.integers(1, 5), st.integers(1, 20), st.integers(0, 60), unit, unit, unit)
def test_equals_one_transition_after_another(rule, dtype, rng, S, A, n, alpha, gamma, epsilon):
    compare(rule, rng, rng.normal(size=(S, A)).round(1).astype(dtype), n, alpha, gamma, epsilon)


@pytest.mark.parametrize("rule", ["td", "q"])
@given(generators)
def test_a_discount_per_transition(rule, rng):
    compare(rule, rng, rng.normal(size=(4, 3)), 30, gamma=rng.random(30))


@pytest.mark.parametrize("rule", ["td", "q", "sarsa", "epsilon"])
@pytest.mark.parametrize(("n_states", "n"), [(200_000, 65), (200_000, 3000), (7, 40_000)])
def test_large_tables_and_long_batches(rule, n_states, n):
    rng = np.random.default_rng(0)
    compare(rule, rng, rng.normal(size=(n_states, 3)), n)


@pytest.mark.parametrize("n_actions", [2, 3, 8, 19])
@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed"])
def test_a_table_of_any_layout_is_updated_in_place(layout, n_actions):
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(10, 2 * n_actions))
    before = whole.copy()
    q = {
        "fortran": np.asfortranarray(whole),
        "strided": whole[::2, ::2],
        "reversed": whole[::-1, ::-2],
    }
    compare("q", rng, q[layout], 200)
    untouched = np.s_[:, 1::2] if layout == "strided" else np.s_[:, 0::2]
    np.testing.assert_array_equal(whole[untouched], before[untouched])


@given(
    generators,
    st.sampled_from([(5, 1), (5, 50), (5, 40_000), (50_000, 200)]),
    st.sampled_from([(0, -1), (0, 10**6), (1, 4), (1, -1), (3, -(2**63)), (4, 4)])
    | st.tuples(st.just(2), st.sampled_from([np.nan, np.inf, -np.inf])),
    st.floats(0, 1),
)
def test_a_fault_in_any_row_is_rolled_back(rng, size, fault, where):
    (n_states, n), (column, value) = size, fault
    q, columns = rng.normal(size=(n_states, 4)), random_rows(rng, n, (n_states, 4))
    row, before = round(where * (n - 1)), q.copy()
    columns[column][row], columns[5][row] = value, False
    name = ["states", "actions", "rewards", "next_states", "next_actions"][column]
    with pytest.raises((IndexError, ValueError), match=rf"^{name}\[{row}\] is {value};"):
        fastrl.sarsa_update(q, *columns, alpha=0.5, gamma=0.9)
    np.testing.assert_array_equal(q, before)


@pytest.mark.parametrize("n", [1, 40_000])
@pytest.mark.parametrize("n_actions", [1, 2, 5, 8, 17])
def test_a_nan_in_any_lane_is_noticed(n_actions, n):
    for action in range(n_actions):
        q = np.zeros((2, n_actions))
        q[1, action] = np.nan
        rows = (np.full(n, x) for x in (0, 0, 1.0, 1, False))
        with pytest.raises(ValueError, match=rf"q\[1, {action}\] is nan, and row 0 reads it"):
            fastrl.q_learning_update(q, *rows, alpha=1, gamma=1)
        assert not q[0].any()
