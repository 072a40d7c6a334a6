"""Each way to spread credit, on recorded episodes, against the textbook's loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl

from ... import reference, textbook
from ...models import generators
from ...td.episodes import LAMBDA, MONTE_CARLO, N_STEP, assert_close, batched, cases, random_rows

kinds = pytest.mark.parametrize("kind", LAMBDA)
sampled = pytest.mark.parametrize("kind", MONTE_CARLO)
lams, data = st.sampled_from([0.0, 1e-5, 0.3, 0.9, 1.0]), st.data()
traces = st.sampled_from(["accumulating", "replacing"])


@kinds
@given(data, lams, traces)
def test_traces(kind, data, lam, trace):
    case = data.draw(cases(kind))
    expected = textbook.backward_view(*case, lam, trace)
    assert_close(batched(LAMBDA, *case, lam=lam, trace=trace), expected)


@sampled
@given(data, lams)
def test_dutch_traces(kind, data, lam):
    case = data.draw(cases(kind, off_policy=False))
    assert_close(batched(LAMBDA, *case, lam=lam, trace="dutch"), textbook.true_online(*case, lam))


@kinds
@given(data, lams)
def test_true_online_learning_is_the_online_lambda_return_algorithm(kind, data, lam):
    case = data.draw(cases(kind, most_rows=20))
    expected = textbook.online_lambda_return(*case, lam)
    assert_close(batched(LAMBDA, *case, lam=lam, trace="dutch"), expected)


@sampled
@pytest.mark.parametrize("lam", [0.5, 0.9, 0.99, 1])
@pytest.mark.parametrize("trace", ["accumulating", "replacing", "dutch"])
def test_traces_in_one_long_episode(kind, lam, trace):
    rng, rule = np.random.default_rng(0), textbook.Rule(kind, 0.01, 0.999)
    rows = random_rows(rng, np.ones((100, 3), bool), 12_000, np.inf)
    case = rng.normal(size=(100, 1 if kind == "td" else 3)), rows, rule
    if trace == "dutch":
        expected = textbook.true_online(*case, lam)
    else:
        expected = textbook.backward_view(*case, lam, trace)
    np.testing.assert_allclose(batched(LAMBDA, *case, lam=lam, trace=trace), expected, atol=1e-10)


@kinds
@given(data, lams)
def test_forward_view(kind, data, lam):
    case = data.draw(cases(kind))
    assert_close(batched(LAMBDA, *case, lam=lam, view="forward"), textbook.forward_view(*case, lam))


@kinds
@given(data, st.sampled_from([1, 2, 3, 7, 10**12]))
def test_n_steps(kind, data, n):
    case = data.draw(cases(kind))
    assert_close(batched(N_STEP, *case, n_steps=n), textbook.n_step(*case, n))


@sampled
@given(data, st.booleans(), st.sampled_from(["constant", "ordinary", "weighted"]), st.booleans())
def test_monte_carlo(kind, data, first_visit, average, greedy):
    q, rows, rule = data.draw(cases(kind))
    if greedy and kind == "sarsa" and rule.target is not None:
        rule.target = "greedy"
    options = {"first_visit": first_visit, "importance": "ordinary"}
    if average != "constant":
        rule.alpha, counts = None, np.zeros(len(q) if kind == "td" else q.shape)
        options |= {"counts": counts, "importance": average}
    actual = q
    for episode in textbook.episodes(rows):
        actual = batched(MONTE_CARLO, actual, episode, rule, **options)
    assert_close(actual, textbook.monte_carlo(q, rows, rule, first_visit, average == "weighted"))


@given(data, generators, st.integers(0, 99))
def test_double_q_learning(data, rng, seed):
    first, rows, rule = data.draw(cases("q"))
    second, rows = first + rng.integers(2, size=first.shape), rng.permutation(rows * 2).tolist()
    rows = [textbook.Row(*map(int, row[:2]), row[2], *map(int, row[3:])) for row in rows]
    bits = reference.wyrand(int(np.random.default_rng(seed).integers(2**63)))
    expected = textbook.double_q(first, second, rows, rule, bits)
    s, a, r, s2, _, terminated, _ = zip(*rows, strict=True) if rows else [[]] * 7
    options = {"alpha": rule.alpha, "gamma": rule.gamma, "seed": seed}
    fastrl.double_q_learning_update(first, second, s, a, r, s2, terminated, **options)
    np.testing.assert_array_equal([first, second], expected)


@kinds
@given(data, traces | st.just("dutch"))
def test_one_step_and_no_trace_give_the_one_step_method(kind, data, trace):
    q, rows, rule = case = data.draw(cases(kind, off_policy=False))
    expected = q.copy()
    for row in rows:
        target = row.r + rule.gamma * rule.bootstrap(expected, row)
        at = row.s, rule.column(row.a)
        expected[at] += rule.alpha * (target - expected[at])
    assert_close(batched(N_STEP, *case, n_steps=1), expected)
    assert_close(batched(LAMBDA, *case, lam=0, trace=trace), expected)
    assert_close(batched(LAMBDA, *case, lam=1e-300, trace=trace), expected)


@sampled
@given(data)
def test_many_steps_and_full_traces_give_monte_carlo(kind, data):
    case = data.draw(cases(kind, off_policy=False))
    expected = batched(MONTE_CARLO, *case, first_visit=False)
    assert_close(batched(N_STEP, *case, n_steps=61), expected)
    assert_close(batched(LAMBDA, *case, lam=1, view="forward"), expected)
    # Online, a truncated episode bootstraps from values that it has itself changed.
    rows = [
        row._replace(terminated=row is part[-1])
        for part in textbook.episodes(case.rows)
        for row in part
    ]
    expected = batched(MONTE_CARLO, case.q, rows, case.rule, first_visit=False)
    assert_close(batched(LAMBDA, case.q, rows, case.rule, lam=1, trace="dutch"), expected)


@given(generators, st.integers(0, 40), st.sampled_from([(), (1,), (3,)]), lams, st.integers(1, 9))
def test_returns(rng, n_rows, envs, lam, n):
    rewards, values = rng.normal(size=(2, n_rows, *envs))
    terminated, truncated = rng.random((2, n_rows, *envs)) < 0.1
    gamma = rng.random(rewards.shape) if rng.random() < 0.5 else 0.9

    def ahead(t, env, steps, lam, values=values):
        at = (t, *env)
        if terminated[at]:
            return rewards[at]
        last = steps == 1 or truncated[at] or t == n_rows - 1
        later = values[at] if last else ahead(t + 1, env, steps - 1, lam, values)
        discount = np.broadcast_to(gamma, rewards.shape)[at]
        return rewards[at] + discount * ((1 - lam) * values[at] + lam * later)

    def expected(*arguments):
        returns = [ahead(t, env, *arguments) for t, *env in np.ndindex(rewards.shape)]
        return np.reshape(returns, rewards.shape)

    given = rewards, np.where(terminated, np.nan, values), terminated, truncated
    assert_close(fastrl.lambda_returns(*given, gamma=gamma, lam=lam), expected(np.inf, lam))
    assert_close(fastrl.n_step_returns(*given, gamma=gamma, n_steps=n), expected(n, 1))
    plain = fastrl.discounted_returns(rewards, terminated, truncated, gamma=gamma)
    assert_close(plain, expected(np.inf, 1, 0 * values))


@given(generators, st.integers(0, 30), lams, traces | st.just("dutch"))
def test_update_traces(rng, n_visits, lam, trace):
    actual, visits = rng.random((3, 2)), rng.integers([3, 2], size=(n_visits, 2))
    expected = actual.copy()
    for at in map(tuple, visits):
        expected *= 0.9 * lam
        kept = {"accumulating": 1, "replacing": 0, "dutch": 1 - 0.25}[trace]
        expected[at] = kept * expected[at] + 1
    fastrl.update_traces(actual, visits, gamma=0.9, lam=lam, trace=trace, alpha=0.25)
    assert_close(actual, expected)
