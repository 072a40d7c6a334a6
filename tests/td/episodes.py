"""Random recorded episodes, and the batched call of each method."""

from collections import namedtuple

import numpy as np
from hypothesis import strategies as st

import fastrl

from ..models import generators, random_mask
from ..textbook import Row, Rule

Case = namedtuple("Case", "q rows rule")

LAMBDA = {
    "td": fastrl.td_lambda_update,
    "sarsa": fastrl.sarsa_lambda_update,
    "expected": fastrl.expected_sarsa_lambda_update,
    "q": fastrl.q_lambda_update,
}
N_STEP = {
    "td": fastrl.n_step_td_update,
    "sarsa": fastrl.n_step_sarsa_update,
    "expected": fastrl.n_step_expected_sarsa_update,
    "q": fastrl.n_step_q_learning_update,
}
MONTE_CARLO = {"td": fastrl.monte_carlo_update, "sarsa": fastrl.monte_carlo_q_update}


def random_policy(rng, valid, spread=1.0):
    weights = (1 + spread * rng.random(valid.shape)) * valid
    return weights / weights.sum(axis=1, keepdims=True)


def random_rows(rng, valid, n_rows, length, truncations=True):
    def draw():
        s = int(rng.integers(len(valid)))
        return s, int(rng.choice(np.flatnonzero(valid[s])))

    rows, here = [], draw()
    for _ in range(n_rows):
        there, ends = draw(), rng.random() * length < 1
        cut = ends and truncations and rng.random() < 0.5
        rows.append(Row(*here, rng.normal(), *there, ends and not cut, cut))
        here = draw() if ends else there
    return rows


@st.composite
def cases(draw, kind, off_policy=None, most_rows=60, lengths=(1, 4, 30, 10**9)):
    rng, shape = draw(generators), (draw(st.sampled_from([1, 3, 200])), draw(st.integers(1, 10)))
    valid = random_mask(rng, shape) if draw(st.booleans()) else np.ones(shape, bool)
    rows = random_rows(rng, valid, rng.integers(most_rows + 1), draw(st.sampled_from(lengths)))
    rule = Rule(kind, draw(st.sampled_from([0.0, 0.05, 1.0])), draw(st.sampled_from([0, 0.9, 1])))
    if kind != "q" and (draw(st.booleans()) if off_policy is None else off_policy):
        rule.policy, rule.target = random_policy(rng, valid), random_policy(rng, valid)
    elif kind == "expected" and draw(st.booleans()):
        rule.policy = random_policy(rng, valid)
    elif kind == "expected":
        rule.epsilon = draw(st.sampled_from([0.0, 0.3]))
    q = rng.normal(size=shape) * draw(st.sampled_from([0, 1]))
    return Case(q[:, :1] if kind == "td" else np.where(valid, q, -np.inf), rows, rule)


def batched(functions, q, rows, rule, **options):
    """The table after the batched call for `rule`."""
    q, kind = q.copy(), rule.kind
    s, a, r, s2, a2, terminated, truncated = zip(*rows, strict=True) if rows else [[]] * 7
    columns = {"td": (s, r, s2), "sarsa": (s, a, r, s2, a2)}.get(kind, (s, a, r, s2))
    options |= {"alpha": rule.alpha, "gamma": rule.gamma}
    if kind != "q":
        options |= {"policy": rule.policy, "target_policy": rule.target}
    if kind == "td":
        options["actions"] = a
    if kind == "expected" and rule.policy is None:
        options["epsilon"] = rule.epsilon
    functions[kind](q[:, 0] if kind == "td" else q, *columns, terminated, truncated, **options)
    return q


def assert_close(actual, expected):
    size = abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9 * size)
