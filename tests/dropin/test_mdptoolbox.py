# ruff: noqa: NPY002  (the original's interface is seeded through numpy.random.seed)

import copy
import inspect
import pickle

import mdptoolbox as original
import mdptoolbox.example
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl.dropin import mdptoolbox
from fastrl.dropin.mdptoolbox import error, example, mdp, util

# The original's check compares a sparse matrix with 0.
pytestmark = pytest.mark.filterwarnings("ignore:Comparing a sparse matrix with 0")

DISCOUNTED = ["ValueIteration", "ValueIterationGS", "PolicyIteration", "PolicyIterationModified"]
EXTRAS = dict.fromkeys([*DISCOUNTED, "QLearning"], (0.9,))
EXTRAS |= {"FiniteHorizon": (0.9, 4), "RelativeValueIteration": ()}
S, A = 8, 3


def ran(solver):
    solver.run()
    return solver


def random_model():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.full(S, 0.2), (A, S)), rng.normal(size=(S, A))


def objects(items):
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array


def sparse(matrices):
    return [sp.csr_matrix(matrix) for matrix in matrices]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", [*DISCOUNTED, "_LP"])
def test_the_forest_has_its_true_values(name, is_sparse):
    solver = ran(getattr(mdp, name)(*example.forest(is_sparse=is_sparse), 0.9))
    assert_allclose(solver.V, [26.244, 29.484, 33.484], rtol=0, atol=0.005)
    assert solver.policy == (0, 0, 0)


@pytest.mark.parametrize("module", ["mdp", "example", "util", "error"])
def test_it_has_the_originals_names_and_defaults(module):
    ours, theirs = getattr(mdptoolbox, module), getattr(original, module)
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        mine, expected = (inspect.signature(getattr(x, name)).parameters for x in (ours, theirs))
        if module != "error":
            assert [(p.name, p.default) for p in mine.values()] == [
                (p.name, p.default) for p in expected.values()
            ]


@pytest.mark.parametrize("name", EXTRAS)
def test_attributes_have_the_originals_types_and_shapes(name):
    ours, theirs = (getattr(x, name)(*random_model(), *EXTRAS[name]) for x in (mdp, original.mdp))
    for _ in ("before run", "after run"):
        for attribute, expected in vars(theirs).items():
            mine = getattr(ours, attribute)
            assert isinstance(mine, type(expected)) or mine == expected == 0, attribute
            assert np.shape(mine) == np.shape(expected), attribute
            if isinstance(expected, tuple):
                assert type(mine[0]) is type(expected[0]), attribute
        if theirs.__dict__.get("time") is None:
            ours.run(), theirs.run()


@pytest.mark.parametrize("discount", [0.5, 0.999])
@pytest.mark.parametrize("name", DISCOUNTED)
def test_solvers_find_the_originals_exact_answer(name, discount):
    best = ran(original.mdp.PolicyIteration(*random_model(), discount))
    solver = ran(getattr(mdp, name)(*random_model(), discount))
    assert_allclose(solver.V, best.V, rtol=0, atol=1e-8 if name == "PolicyIteration" else 0.005)
    assert solver.policy == best.policy


@pytest.mark.parametrize(
    "transitions",
    [np.array, list, tuple, objects, sparse, lambda P: objects(sparse(P)), np.ndarray.tolist],
)
@pytest.mark.parametrize(
    ("shape", "rewards"),
    [
        ((S,), np.array),
        ((S,), np.ndarray.tolist),
        ((S, A), np.array),
        ((S, A), sp.csr_matrix),
        ((S, A), lambda R: R.T.tolist()),
        ((S, A), lambda R: [column[:, None] for column in R.T]),
        ((A, S, S), np.array),
        ((A, S, S), list),
        ((A, S, S), sparse),
        ((A, S, S), lambda R: objects(sparse(R))),
    ],
)
def test_every_layout_gives_the_same_model(transitions, shape, rewards):
    P, R = random_model()[0], np.random.default_rng(1).normal(size=shape)
    expected = ran(original.mdp.PolicyIteration(P, R, 0.9))
    util.check(transitions(P), rewards(R))
    solver = ran(mdp.PolicyIteration(transitions(P), rewards(R), 0.9))
    assert_allclose(solver.R, expected.R)
    assert_allclose(solver.V, expected.V, rtol=0, atol=1e-10)


def test_an_action_that_pays_minus_infinity_is_never_taken():
    P, R = example.forest()
    R[2, 0] = -np.inf
    expected = ran(original.mdp.PolicyIteration(P, R, 0.9))
    assert_allclose(ran(mdp.PolicyIteration(P, R, 0.9)).V, expected.V)
    np.random.seed(0)
    learner = ran(mdp.QLearning(P, R, 0.9))
    assert learner.policy[2] == 1
    assert np.isfinite(learner.mean_discrepancy).all()


@pytest.mark.parametrize("h", [None, np.arange(S)])
def test_finite_horizon(h):
    ours, theirs = (ran(x.FiniteHorizon(*random_model(), 0.9, 5, h)) for x in (mdp, original.mdp))
    assert_allclose(ours.V, theirs.V, atol=1e-12)
    assert_array_equal(ours.policy, theirs.policy, strict=True)


def test_relative_value_iteration():
    ours, theirs = (
        ran(x.RelativeValueIteration(*random_model(), 1e-9)) for x in (mdp, original.mdp)
    )
    assert ours.average_reward == pytest.approx(theirs.average_reward, abs=2e-9)
    assert_allclose(ours.V, theirs.V, atol=1e-7)
    assert ours.policy == theirs.policy


def test_the_average_reward_of_a_periodic_chain():
    solver = ran(mdp.RelativeValueIteration(np.array([[[0, 1], [1, 0]]]), np.array([0, 2])))
    assert solver.average_reward == pytest.approx(1, abs=0.005)


def test_without_discount():
    P, R = np.array([[[0.99, 0.01], [0, 1]], [[1, 0], [0, 1]]]), np.array([[-2, -1], [0, 0]])
    for name in DISCOUNTED:
        assert_allclose(ran(getattr(mdp, name)(P, R, 1)).V, [-200, 0], atol=0.005)
    assert ran(mdp.PolicyIteration(P, R, 1, max_iter=50)).policy[0] == 0


@pytest.mark.parametrize("name", ["ValueIteration", "ValueIterationGS"])
def test_only_an_assigned_cap_stops_discounted_value_iteration(name):
    ours, theirs = (
        getattr(x, name)(*random_model(), 0.9, initial_value=np.arange(S, dtype=float).tolist())
        for x in (mdp, original.mdp)
    )
    ours.max_iter = theirs.max_iter = 3
    with pytest.warns(fastrl.ConvergenceWarning, match="max_iter is 3"):
        ours.run()
    assert_allclose(ours.V, ran(theirs).V)
    assert (ours.policy, ours.iter) == (theirs.policy, 3)
    ours, theirs = (
        ran(getattr(x, name)(*example.forest(10), 0.9, max_iter=1)) for x in (mdp, original.mdp)
    )
    assert ours.policy == theirs.policy


@pytest.mark.parametrize("policy0", [None, [1] * 10])
@pytest.mark.parametrize("cap", [1, 2, 3])
def test_a_chosen_cap_on_policy_iteration_gives_the_originals_policy(cap, policy0):
    arguments = *example.forest(10), 0.9, policy0, cap
    with pytest.warns(fastrl.ConvergenceWarning, match=f"max_iter is {cap}"):
        ours = ran(mdp.PolicyIteration(*arguments))
    theirs = ran(original.mdp.PolicyIteration(*arguments))
    assert (ours.policy, ours.iter) == (theirs.policy, theirs.iter)
    assert_allclose(ours.V, theirs.V, atol=1e-9)


def test_a_chosen_cap_on_relative_value_iteration():
    with pytest.warns(fastrl.ConvergenceWarning):
        assert ran(mdp.RelativeValueIteration(*random_model(), 1e-9, 2)).iter == 2


def test_modified_policy_iterations_max_iter_caps_nothing():
    solver = ran(mdp.PolicyIterationModified(*random_model(), 0.99, max_iter=1))
    expected = ran(original.mdp.PolicyIteration(*random_model(), 0.99))
    assert_allclose(solver.V, expected.V, atol=0.005)


@pytest.mark.parametrize(
    "duplicate", [None, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_changes_between_runs_are_seen(duplicate):
    solver = ran(mdp.PolicyIteration(*random_model(), 0.9))
    solver = duplicate(solver) if duplicate else solver
    P, R = random_model()

    def assert_solves(discount):
        expected = ran(original.mdp.PolicyIteration(P, R, discount))
        assert_allclose(ran(solver).V, expected.V, atol=1e-9)

    solver.discount = 0.5
    assert_solves(0.5)
    solver.R[1][2] = R[2, 1] = 50
    assert_solves(0.5)
    solver.P[1][2] = P[1, 2] = np.eye(S)[2]
    assert_solves(0.5)
    solver.P = tuple(P := P[::-1])
    assert_solves(0.5)
    solver.P[0][0] = 0
    with pytest.raises(error.StochasticError):
        solver.run()


def test_a_subclass_can_use_the_backup():
    ours, theirs = (x.MDP(*random_model(), 0.9, None, None) for x in (mdp, original.mdp))
    assert_allclose(ours._bellmanOperator(np.arange(S)), theirs._bellmanOperator(np.arange(S)))
    with pytest.raises(NotImplementedError):
        ours.run()


@pytest.mark.parametrize("name", ["_bellmanOperator", "_evalPolicyMatrix"])
def test_an_overridden_step_is_refused(name):
    class Own(mdp.PolicyIteration):
        def other(self):
            raise AssertionError

    solver = ran(Own(*example.forest(), 0.9))
    setattr(Own, name, Own.other)
    with pytest.raises(NotImplementedError, match=f"Own overrides {name}"):
        solver.run()


def test_only_a_verbose_solver_prints(capsys):
    solver = ran(mdp.ValueIteration(*example.small(), 0.9))
    assert not capsys.readouterr().out
    solver.setVerbose()
    solver.run()
    assert "ValueIteration stopped after" in capsys.readouterr().out


def test_q_learning_learns_and_follows_the_global_seed():
    def learned(seed):
        np.random.seed(seed)
        return ran(mdp.QLearning(*example.forest(), 0.9, 50_050))

    learner = learned(0)
    assert_allclose(learner.V, [26.244, 29.484, 33.484], rtol=0.05)
    assert learner.policy == (0, 0, 0)
    assert len(learner.mean_discrepancy) == 500
    assert learner.mean_discrepancy[0] > 5 * np.mean(learner.mean_discrepancy[-50:]) > 0
    assert_array_equal(learner.Q, learned(0).Q)
    assert (learner.Q != learned(1).Q).all()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_q_learning_takes_rewards_by_transition(is_sparse):
    np.random.seed(0)
    P, R = example.rand(5, 2, is_sparse)
    expected = ran(mdp.PolicyIteration(P, R, 0.5)).V
    assert_allclose(ran(mdp.QLearning(P, R, 0.5, 50_000)).V, expected, atol=0.15)


MASK = np.triu(np.ones((6, 6)), 1)  # its last row is empty


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("small", ()),
        ("forest", ()),
        ("forest", (2, 5, 3, 0.25)),
        ("forest", (6, 5, 3, 0.25, True)),
        *[
            ("rand", (6, 3, is_sparse, mask))
            for is_sparse in (False, True)
            for mask in (None, MASK, np.stack([MASK, MASK.T, 1 - MASK]))
        ],
    ],
)
def test_examples_equal_the_originals(name, arguments):
    def made(module):
        np.random.seed(3)
        return getattr(module, name)(*copy.deepcopy(arguments))

    for mine, expected in zip(made(example), made(original.example), strict=True):
        assert type(mine) is type(expected)
        if isinstance(expected, list):
            assert type(mine[0]) is type(expected[0])
            mine, expected = ([matrix.toarray() for matrix in x] for x in (mine, expected))
        assert_allclose(mine, expected, rtol=1e-14)


@pytest.mark.parametrize("wrap", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("matrix", [[[1, 0], [0.5, 0.5]], [[1, 0]], [[2, -1], [0, 1]], [[0.9]]])
@pytest.mark.parametrize("name", ["isSquare", "isStochastic", "isNonNegative", "getSpan"])
def test_utilities_match_the_originals(name, matrix, wrap):
    assert getattr(util, name)(wrap(matrix)) == getattr(original.util, name)(wrap(matrix))


def test_rounding_in_a_row_is_accepted():
    P, R = random_model()
    util.check(P.astype(np.float32), R)
    expected = ran(original.mdp.PolicyIteration(P, R, 0.9)).V
    assert_allclose(ran(mdp.PolicyIteration(P.astype(np.float32), R, 0.9)).V, expected, atol=1e-5)


P2, R2 = example.small()


@pytest.mark.parametrize(
    ("P", "R", "name", "message"),
    [
        (0.9 * P2, R2, "StochasticError", r"row 0 of P\[0\] sums to 0.9"),
        (sparse(0.9 * P2), R2, "StochasticError", "sums to 0.9"),
        (np.nan * P2, R2, "StochasticError", "sums to nan"),
        (P2 + np.array([1, -1]), R2, "NonNegativeError", "holds -0.8"),
        (np.full((2, 2, 4), 0.25), R2, "SquareError", r"shape \(2, 4\)"),
        (P2[0], R2, "InvalidError", "P has shape"),
        ([np.eye(2), np.eye(3)], R2, "InvalidError", r"P\[1\] has shape"),
        (P2, np.ones((3, 2)), "InvalidError", "R has shape"),
        (P2, np.ones(3), "InvalidError", "R has shape"),
        (P2, [np.eye(3)] * 2, "InvalidError", "R holds 2 items"),
    ],
)
def test_bad_models_raise_the_originals_errors(P, R, name, message):
    with pytest.raises(getattr(original.error, name)):
        original.util.check(P, R)
    with pytest.raises(getattr(error, name), match=message):
        util.check(P, R)
    with pytest.raises(getattr(error, name), match=message):
        mdp.ValueIteration(P, R, 0.9)


def test_a_reward_that_is_no_number_is_refused():
    with pytest.raises(error.InvalidError, match="is nan"):
        mdp.ValueIteration(P2, np.nan * R2, 0.9)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: x.mdp.ValueIteration(P2, R2, 0), AssertionError, "discount is 0"),
        (lambda x: x.mdp.ValueIteration(P2, R2, 0.9, 0), AssertionError, "epsilon is 0"),
        (lambda x: x.mdp.ValueIteration(P2, R2, 0.9, 1, 0), AssertionError, "max_iter is 0"),
        (lambda x: x.mdp.ValueIteration(P2, R2, 0.9, 1, 1, [1]), AssertionError, "has 1 values"),
        (lambda x: x.mdp.ValueIterationGS(P2, R2, 0.9, 1, 1, [1]), ValueError, "has 1 values"),
        (lambda x: x.mdp.PolicyIteration(P2, R2, 0.9, [0]), AssertionError, "policy0's shape"),
        (lambda x: x.mdp.PolicyIteration(P2, R2, 0.9, [0, 2]), AssertionError, r"policy0\[1\]"),
        (lambda x: x.mdp.PolicyIteration(P2, R2, 0.9, eval_type=2), ValueError, "eval_type"),
        (lambda x: x.mdp.FiniteHorizon(P2, R2, 0.9, 0), AssertionError, "N is 0"),
        (lambda x: x.mdp.QLearning(P2, R2, 0.9, 10), AssertionError, "n_iter is 10"),
        (lambda x: x.example.forest(1), AssertionError, "S is 1"),
        (lambda x: x.example.rand(3, 2, mask=[1]), TypeError, "mask is a list"),
    ],
)
def test_bad_arguments_raise_the_originals_errors(call, kind, message):
    with pytest.raises(kind):
        call(original)
    with pytest.raises(kind, match=message):
        call(mdptoolbox)


def test_a_square_nested_list_of_rewards_is_not_guessed_at():
    P, R = example.small()
    with pytest.raises(error.InvalidError, match="states or actions"):
        mdp.PolicyIteration(P, R.tolist(), 0.9)
