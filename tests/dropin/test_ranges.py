"""Each argument's range, beside the originals: what they accept runs, and gives their policy."""

# ruff: noqa: NPY002  (pymdptoolbox is seeded through numpy.random.seed)

import warnings
from collections import deque
from decimal import Decimal
from fractions import Fraction

import mdptoolbox as toolbox
import mdptoolbox.example
import numpy as np
import pandas as pd
import pytest
import quantecon.markov as markov
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastrl import ConvergenceWarning
from fastrl.dropin import mdptoolbox, quantecon

pytestmark = pytest.mark.filterwarnings("ignore")

RNG, INF = np.random.default_rng(0), np.inf
P, R = RNG.dirichlet(np.ones(5), (3, 5)), RNG.normal(size=(5, 3))
CORRIDOR = np.eye(3)[[[0, 0, 2], [1, 2, 2]]]
ENDLESS = {
    "forest": toolbox.example.forest(),
    "sparse forest": toolbox.example.forest(6, is_sparse=True),
    "random": (P, R),
    "costs": (P, -abs(R)),
    "corridor": (CORRIDOR, np.array([-1.0, -1, 100])),
    "two gains": (np.eye(3)[[[1, 1, 2], [2, 1, 2]]], np.array([0.0, 1, 2])),
}


def ran(library, name, *arguments, **options):
    solver = getattr(library.mdp, name)(*arguments, **options)
    solver.run()
    return solver


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ValueIteration", {}),
        ("ValueIteration", {"max_iter": 2}),
        ("ValueIteration", {"epsilon": 1e-9, "max_iter": 50}),
        ("ValueIterationGS", {}),
        ("ValueIterationGS", {"max_iter": 50}),
        ("PolicyIteration", {"eval_type": 1, "max_iter": 9}),
        ("PolicyIteration", {"eval_type": 1, "max_iter": 1}),
        ("PolicyIterationModified", {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("model", ENDLESS)
def test_endless_rewards_give_the_originals_iterate_and_a_warning(model, name, options):
    with pytest.warns(ConvergenceWarning, match="values are not finite") as caught:
        ours = ran(mdptoolbox, name, *ENDLESS[model], 1, **options)
    assert [warning.filename for warning in caught] == [__file__]
    if (model, name) == ("two gains", "PolicyIterationModified"):  # The original never returns.
        assert ours.policy[0] == 1
        return
    dense = toolbox.example.forest(6) if model == "sparse forest" else ENDLESS[model]
    theirs = ran(toolbox, name, *dense, 1, **options)
    assert (ours.policy, ours.iter) == (theirs.policy, theirs.iter)
    assert_allclose(ours.V, theirs.V, rtol=1e-9)


@pytest.mark.parametrize(("model", "options"), [("two gains", {}), ("random", {"max_iter": 2})])
def test_an_average_reward_that_is_not_found_gives_the_originals_iterate(model, options):
    with pytest.warns(ConvergenceWarning, match="average reward") as caught:
        ours = ran(mdptoolbox, "RelativeValueIteration", *ENDLESS[model], **options)
    theirs = ran(toolbox, "RelativeValueIteration", *ENDLESS[model], **options)
    assert (ours.policy, len(caught)) == (theirs.policy, 1)
    assert_allclose([*ours.V, ours.average_reward], [*theirs.V, theirs.average_reward])


@pytest.mark.parametrize("name", ["ValueIteration", "ValueIterationGS", "PolicyIterationModified"])
def test_finite_values_without_discount_give_the_originals_policy_silently(name):
    model = CORRIDOR, np.array([-1.0, -1, 0]), 1
    with warnings.catch_warnings(action="error"):
        ours = ran(mdptoolbox, name, *model)
    assert ours.policy == ran(toolbox, name, *model).policy == (1, 1, 0)


NUMBERS = [True, "1", "0.5", Decimal("0.5"), Fraction(1, 2), np.float32(0.5), np.array(0.5)]
DISCOUNTS = [*NUMBERS, 1e-300, 0.999, 1]
EPSILONS = [*NUMBERS, 1e-12, 1e300, INF]
CAPS = [None, "99", 99.5, np.int8(99), 1e30, 10**30]
VECTORS = [
    list(range(5)),
    (1.5, 0, 2, 1, 4),
    [True] + [False] * 4,
    [[1], [0], [3], [2], [5]],
    range(5),
]
MODELS = {
    "transitions": [list(map(np.asmatrix, P)), dict(enumerate(P)), deque(P), P.astype(object)],
    "reward": [
        *VECTORS,
        pd.Series(R[:, 0]),
        np.asmatrix(R),
        R > 0,
        R.astype(np.float16),
        R.astype(object),
        1e150 * R,
        deque(P),
        changed(R, (0, 1), -INF),
        changed(P, (0, 1, 2), -INF),
    ],
}
SWEPT = {"discount": DISCOUNTS, "epsilon": EPSILONS, "max_iter": CAPS}
RANGES = {
    "ValueIteration": SWEPT | {"initial_value": [*VECTORS, False, 0.0]},
    "ValueIterationGS": SWEPT | {"initial_value": [(1.5,) * 5, False, 0.0]},
    "PolicyIterationModified": SWEPT | {"max_iter": [True, "9", 9.5]},
    "PolicyIteration": {
        "discount": DISCOUNTS,
        "max_iter": [*CAPS, True],
        "policy0": [[True] * 5, [1.0] * 5, [[2]] * 5, [[2] * 5], range(5)],
        "eval_type": [True, 1.0, "iterative", "matrix"],
    },
    "FiniteHorizon": {
        "discount": DISCOUNTS,
        "N": [1, np.uint8(3)],
        "h": [*VECTORS, 2, [2], np.ones((1, 5))],
    },
    "RelativeValueIteration": {"epsilon": EPSILONS, "max_iter": [*CAPS, True]},
}


@pytest.mark.parametrize(
    ("name", "argument"), [(k, argument) for k in RANGES for argument in RANGES[k] | MODELS]
)
def test_the_toolboxs_ranges(name, argument):
    usual = {"discount": 0.75, "epsilon": 1e-6, "N": 3}
    usual = {"transitions": P, "reward": R} | {k: usual[k] for k in usual.keys() & RANGES[name]}
    compared = 0
    for value in (RANGES[name] | MODELS)[argument]:
        given = usual | {argument: value}
        if name == "PolicyIterationModified" and any(x in str(value) for x in ("-inf", "e+1")):
            ran(mdptoolbox, name, **given)  # The original may never return.
            continue
        try:
            theirs = ran(toolbox, name, **given)
        except Exception:
            continue
        ours, compared = ran(mdptoolbox, name, **given), compared + 1
        # With a loose epsilon, or a singular system, the original's policy is arbitrary.
        loose = argument == "epsilon" and float(value) > 0.01
        singular = name == "PolicyIteration" and float(given["discount"]) == 1
        if not (loose or singular):
            assert_array_equal(ours.policy, theirs.policy, err_msg=repr(value))
    assert compared


@pytest.mark.parametrize("name", [*RANGES, "QLearning", "_LP"])
@pytest.mark.parametrize("layout", [np.array, lambda P: list(map(sp.csr_matrix, P))])
@pytest.mark.parametrize("reward", [-INF, INF])
def test_an_infinite_value_spreads_only_to_the_states_that_reach_it(name, layout, reward):
    """State 0 chooses between state 1, which pays 1, and state 2, which pays `reward`."""
    model = layout(ENDLESS["two gains"][0]), np.array([0, 1, reward])
    more = {"FiniteHorizon": (0.5, 30), "RelativeValueIteration": ()}.get(name, (0.5,))
    with pytest.warns(ConvergenceWarning, match="not finite"):
        solver = ran(mdptoolbox, name, *model, *more)
    assert np.ravel(solver.policy)[0] == (reward > 0)
    if more:
        assert_allclose(np.reshape(solver.V, (3, -1))[1:, 0], [2, reward], atol=0.02)


def test_a_final_value_of_minus_infinity_is_avoided():
    sparse = list(map(sp.csr_matrix, CORRIDOR))
    given = np.array([3.0, 2, 1]), 1, 4, [-INF, -INF, 0]
    theirs = ran(toolbox, "FiniteHorizon", sparse, *given)
    for transitions in CORRIDOR, sparse:
        with pytest.warns(ConvergenceWarning, match="h is infinite"):
            ours = ran(mdptoolbox, "FiniteHorizon", transitions, *given)
        assert_array_equal(ours.V, theirs.V)
        assert_array_equal(ours.policy, theirs.policy)


@pytest.mark.parametrize("discount", [-0.5, 0, 1, 1.01, True])
def test_q_learning_takes_any_discount(discount):
    rewards = np.tile([0.0, 50, 0], (5, 1))
    np.random.seed(0)
    ours = ran(mdptoolbox, "QLearning", P, rewards, discount, "10000")
    assert ours.policy == (1,) * 5
    assert len(ours.mean_discrepancy) == 100
    ran(toolbox, "QLearning", P, rewards, discount, "10000")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("forest", (np.int8(2), True, INF, False)),
        ("forest", (4, 1e-300, Fraction(1, 2), 1)),
        ("rand", (3, 2, False, np.eye(3, dtype=bool))),
        ("rand", (3, 2, False, np.full((3, 3), 0.5))),
        ("rand", (3, 2, True, np.asmatrix(np.eye(3)))),
        ("rand", (3, 2, True, sp.csr_matrix(np.eye(3)))),
    ],
)
def test_the_ranges_of_the_examples(name, arguments):
    def made(library):
        np.random.seed(0)
        arrays = getattr(library.example, name)(*arguments)
        return [[x.toarray() if sp.issparse(x) else x for x in array] for array in arrays]

    for ours, theirs in zip(made(mdptoolbox), made(toolbox), strict=True):
        assert_allclose(ours, theirs)


Q, V, SIGMA = P.swapaxes(0, 1).copy(), RNG.normal(size=5), np.array([0, 2, 1, 1, 0])
PAIRS = np.divmod(np.arange(15), 3)
FORMS = {
    "product": lambda R, Q, beta: (R, Q, beta),
    "dense": lambda R, Q, beta: (R.ravel(), Q.reshape(15, 5), beta, *PAIRS),
    "sparse": lambda R, Q, beta: (R.ravel(), sp.csr_matrix(Q.reshape(15, 5)), beta, *PAIRS),
}
PROGRAMS = [
    *[(R, Q, beta) for beta in (0, False, True, 1e-300, np.float32(0.5), np.array([0.5]), 0.9)],
    (R > 0, Q, 0.5),
    (R, np.eye(5, dtype=int)[Q.argmax(axis=2)], 0.5),
    (R, Q.astype(np.float32), 0.5),
    (changed(R, (0, 0), -INF), Q, 0.5),
    (changed(R, (0, 1), -1e9), changed(Q, (0, 1), 0), 0.9),
    (changed(R, (0, 1), -1e9), changed(Q, (0, 1), 0.21), 0.9),
    (R, 0.9 * Q, 0.9),
]


def solving(method, **options):
    return lambda _, ddp: ddp.solve(method, **options).sigma


CALLS = [
    *[solving(method) for method in ("vi", "pi", "mpi", "lp")],
    *[solving("vi", epsilon=x) for x in (-1, 0, np.array([1e-6]))],
    *[solving("mpi", k=x) for x in (-1, 0, True)],
    *[solving("vi", max_iter=x) for x in (True, np.uint8(99), 10**30)],
    *[solving("vi", v_init=x) for x in (1, [1], np.ones((1, 5)), V > 0)],
    lambda _, ddp: len(ddp.solve("vi", epsilon=INF).sigma),
    lambda _, ddp: ddp.bellman_operator(V),
    lambda _, ddp: ddp.bellman_operator(changed(V, 0, -INF)) if ddp._sparse and ddp.beta else 0,
    lambda _, ddp: ddp.bellman_operator(9 * V, np.zeros(5, int), np.zeros(5, int)),
    lambda _, ddp: ddp.T_sigma(SIGMA)(V),
    lambda _, ddp: ddp.evaluate_policy(SIGMA),
    lambda _, ddp: 0 if ddp._sa_pair else ddp.evaluate_policy(-1 - SIGMA),
    *[lambda x, ddp, T=T: x.backward_induction(ddp, T, [1])[0] for T in (0, True, 3)],
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("program", range(len(PROGRAMS)))
def test_quantecons_ranges(program, form):
    arguments = FORMS[form](*PROGRAMS[program])
    ours, theirs = quantecon.DiscreteDP(*arguments), markov.DiscreteDP(*arguments)
    compared = 0
    for number, call in enumerate(CALLS):
        try:
            expected = call(markov, theirs)
        except Exception:
            continue
        found, compared = call(quantecon, ours), compared + 1
        if not np.isnan(expected).any():
            assert_allclose(found, expected, rtol=1e-5, atol=1e-9, err_msg=f"call {number}")
    assert compared >= 5


@pytest.mark.parametrize("form", FORMS)
def test_minus_infinity_in_quantecons_values_counts_only_where_it_is_reached(form):
    moves = np.eye(5)[(np.arange(5)[:, None] + [-1, 0, 1]).clip(0, 4)]
    ours = quantecon.DiscreteDP(*FORMS[form](R, moves, 0.9))
    theirs = markov.DiscreteDP(*FORMS["sparse"](R, moves, 0.9))  # Dense, it gives 0·inf.
    final = [-INF, -INF, -INF, -INF, 0]
    with pytest.warns(ConvergenceWarning, match="not finite"):
        assert_allclose(
            quantecon.backward_induction(ours, 2, final)[0],
            markov.backward_induction(theirs, 2, final)[0],
        )
    with warnings.catch_warnings(action="error"):
        assert_array_equal(ours.solve("vi", final, max_iter=999).sigma, theirs.solve().sigma)
    barred = quantecon.DiscreteDP(*FORMS[form](changed(R, (0, 0), -INF), moves, 0.5))
    with pytest.warns(ConvergenceWarning, match="not finite"):
        assert_allclose(barred.evaluate_policy([0, 0, 0, 1, 1]), [-INF] * 3 + [*2 * R[3:, 1]])
