import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import quantecon.markov as original
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastrl import ConvergenceWarning
from fastrl.dropin.quantecon import DiscreteDP, backward_induction

FORMS = ["product", "dense pairs", "sparse pairs", "shuffled", "all pairs", "pairs with -inf"]
METHODS = ["vi", "pi", "mpi", "lp"]
N, M = 12, 4
V = np.random.default_rng(1).normal(size=N)

# Puterman (2005), example 6.2.1
SMALL_R, SMALL_Q = [[5, 10], [-1, -np.inf]], [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]]


def arguments(form, beta=0.95):
    rng = np.random.default_rng(0)
    R, Q = rng.normal(size=(N, M)), rng.dirichlet(np.full(N, 0.1), (N, M))
    if form != "all pairs":
        barred = rng.random((N, M)) < 0.3
        barred[np.arange(N), rng.integers(M, size=N)] = False
        R[barred] = -np.inf
    if form == "product":
        return R, Q, beta
    listed = np.isfinite(R) | (form == "pairs with -inf") & (np.arange(M) > 0)
    s, a = np.nonzero(listed)
    if form == "shuffled":
        s, a = rng.permutation(np.stack([s, a], axis=1)).T
    rows = Q[s, a] if form == "dense pairs" else sp.csr_matrix(Q[s, a])
    return R[s, a], rows, beta, s, 3 * a + 1


def both(form, beta=0.95):
    return DiscreteDP(*arguments(form, beta)), original.DiscreteDP(*arguments(form, beta))


def assert_same(ours, theirs, atol=1e-12):
    assert type(ours) is type(theirs)
    if sp.issparse(ours):
        ours, theirs = ours.toarray(), theirs.toarray()
    assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
    assert_allclose(ours, theirs, rtol=0, atol=atol)


@pytest.mark.parametrize("method", METHODS)
def test_putermans_example(method):
    result = DiscreteDP(SMALL_R, SMALL_Q, 0.95).solve(method, v_init=[0, 0], epsilon=1e-9)
    assert_allclose(result.v, [-60 / 7, -20], rtol=0, atol=1e-9)
    assert result.sigma.tolist() == [0, 0]


@pytest.mark.parametrize("form", FORMS)
def test_it_has_the_originals_attributes(form):
    ours, theirs = both(form)
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        mine, expected = getattr(ours, name), getattr(theirs, name)
        if callable(expected):
            assert callable(mine)
        elif hasattr(expected, "shape"):
            assert_same(mine, expected)
        else:
            assert mine == expected
            assert isinstance(mine, type(expected))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", FORMS)
def test_results_match_the_originals(form, method):
    ours, theirs = both(form)
    result, best = ours.solve(method), theirs.solve("pi")
    assert_same(result.v, best.v, atol=1e-10 if method in ("pi", "lp") else 1e-3 / 2)
    assert_same(result.sigma, best.sigma)
    assert type(result.mc) is original.MarkovChain
    assert_same(result.mc.P, best.mc.P)
    assert type(result.num_iter) is int

    expected = original.DiscreteDP(*arguments("product")).solve(method)
    # The last QuantEcon for Python 3.11 has no state_values and action_values.
    added = [] if "state_values" in expected else ["state_values", "action_values"]
    assert list(result) == list(expected)[:4] + added + list(expected)[4:]
    for key in expected.keys() - {"v", "sigma", "mc", "num_iter"}:
        assert (result[key], type(result[key])) == (expected[key], type(expected[key]))


def with_meanings(form):
    """Beside pairs, the last two actions are feasible nowhere."""
    actions = np.arange(2.0 * (M if form == "product" else 3 * M + 1)).reshape(-1, 2)
    return {"state_values": [f"s{k}" for k in range(N)], "action_values": actions}


@pytest.mark.parametrize("form", ["product", "shuffled"])
def test_states_and_actions_may_stand_for_values(form):
    given = with_meanings(form)
    ddp, sigma = DiscreteDP(*arguments(form), **given), both(form)[1].solve().sigma
    assert ddp.to_product_form().R.shape == (N, len(given["action_values"]))
    for each in ddp, ddp.to_product_form(), ddp.to_sa_pair_form():
        result = pickle.loads(pickle.dumps(each.solve()))
        assert_array_equal(result.sigma_values, given["action_values"][sigma])
        for holder in result, result.mc, each.controlled_mc(sigma):
            assert holder.state_values.tolist() == given["state_values"]
    for name, bad in ("state_values", [0] * (N + 1)), ("action_values", [0]), ("action_values", 3):
        with pytest.raises(ValueError, match=f"{name} has shape"):
            setattr(ddp, name, bad)
    ddp.action_values = None
    assert_array_equal(ddp.solve().sigma_values, sigma)


@pytest.mark.skipif(not hasattr(original.DiscreteDP, "action_values"), reason="an older QuantEcon")
@pytest.mark.parametrize("form", ["product", "shuffled"])
def test_the_values_of_actions_match_the_originals(form):
    kinds = DiscreteDP, original.DiscreteDP
    ours, theirs = (kind(*arguments(form), **with_meanings(form)) for kind in kinds)
    assert_same(ours.solve().sigma_values, theirs.solve().sigma_values)
    assert_same(ours.to_product_form().R, theirs.to_product_form().R)


@pytest.mark.parametrize("form", FORMS)
def test_operators_match_the_originals(form):
    ours, theirs = both(form)
    sigma = theirs.compute_greedy(V)
    assert_same(ours.compute_greedy(V), sigma)
    assert_same(ours.bellman_operator(V), theirs.bellman_operator(V))
    assert_same(ours.T_sigma(sigma)(V), theirs.T_sigma(sigma)(V))
    assert_same(ours.evaluate_policy(sigma), theirs.evaluate_policy(sigma), atol=1e-10)
    assert_same(ours.controlled_mc(sigma).P, theirs.controlled_mc(sigma).P)
    for mine, expected in zip(ours.RQ_sigma(sigma), theirs.RQ_sigma(sigma), strict=True):
        assert_same(mine, expected)

    Tv, written = np.empty(N), np.empty(N, int)
    assert ours.bellman_operator(V, Tv, written) is Tv
    assert_same(Tv, theirs.bellman_operator(V))
    assert_same(written, sigma)

    ties = np.round(ours.R)
    assert_same(ours.s_wise_max(ties, None, written), theirs.s_wise_max(ties, None, sigma))
    assert_same(written, sigma)


@pytest.mark.parametrize(("max_iter", "tol"), [(0, None), (5, None), (500, 1e-2)])
def test_operator_iteration(max_iter, tol):
    (ours, theirs), mine, expected = both("product"), V.copy(), V.copy()
    count = ours.operator_iteration(ours.bellman_operator, mine, max_iter, tol, Tv=np.empty(N))
    assert count == theirs.operator_iteration(theirs.bellman_operator, expected, max_iter, tol)
    assert_same(mine, expected)


@pytest.mark.parametrize("form", FORMS)
def test_conversions_match_the_originals(form):
    for convert in (
        lambda ddp: ddp.to_product_form(),
        lambda ddp: ddp.to_sa_pair_form(),
        lambda ddp: ddp.to_sa_pair_form(sparse=False),
    ):
        ours, theirs = both(form)
        mine, expected = convert(ours), convert(theirs)
        assert (mine is ours) == (expected is theirs)
        assert_same(mine.R, expected.R)
        assert_same(mine.Q, expected.Q)
        assert_array_equal(mine.a_indices, expected.a_indices)


@pytest.mark.parametrize("v_term", [None, V, 2.0])
@pytest.mark.parametrize("form", FORMS)
def test_backward_induction(form, v_term):
    ours, theirs = both(form)
    expected = original.backward_induction(theirs, 5, v_term)
    for ddp in (ours, theirs):
        for mine, right in zip(backward_induction(ddp, 5, v_term), expected, strict=True):
            assert_same(mine, right)


def test_without_discount_only_finite_horizons_are_solved():
    with pytest.warns(UserWarning, match="beta=1"):
        ddp = DiscreteDP(SMALL_R, SMALL_Q, 1)
    assert backward_induction(ddp, 2)[0].tolist() == [[9.5, -2], [10, -1], [0, 0]]
    for method in METHODS:
        with pytest.raises(NotImplementedError):
            ddp.solve(method)


@pytest.mark.parametrize("method", METHODS)
def test_with_beta_0_the_best_reward_is_the_value(method):
    assert DiscreteDP(SMALL_R, SMALL_Q, 0).solve(method).v.tolist() == [10, -1]


def test_the_default_cap_cuts_nothing_short():
    ours, theirs = both("product", beta=0.999)
    best = theirs.solve("pi").v
    assert abs(theirs.solve("vi").v - best).max() > 100
    assert_allclose(ours.solve("vi").v, best, rtol=0, atol=1e-3 / 2)


@pytest.mark.parametrize("by_attribute", [False, True])
@pytest.mark.parametrize(("method", "cap"), [("vi", 1), ("vi", 7), ("pi", 1), ("pi", 2)])
def test_a_chosen_cap_gives_the_originals_iterate_and_a_warning(method, cap, by_attribute):
    ours, theirs = both("shuffled")
    if by_attribute:
        ours.max_iter = cap
    v_init = 30 * V if method == "pi" else None
    with pytest.warns(ConvergenceWarning, match=f"max_iter is {cap}") as caught:
        result = ours.solve(method, v_init, max_iter=None if by_attribute else cap)
    assert [warning.filename for warning in caught] == [__file__]
    expected = theirs.solve(method, v_init, max_iter=cap)
    assert_same(result.v, expected.v, atol=1e-9)
    assert_same(result.sigma, expected.sigma)
    assert result.num_iter == result.max_iter == cap


def test_modified_policy_iteration_keeps_to_its_cap():
    with pytest.warns(ConvergenceWarning, match="max_iter is 2"):
        assert both("product")[0].solve("mpi", max_iter=2, k=1).num_iter == 2


@pytest.mark.parametrize("method", ["vi", "pi", "mpi"])
@pytest.mark.parametrize("form", FORMS)
def test_a_cap_that_suffices_for_the_original_suffices(form, method):
    ours, theirs = both(form)
    expected = theirs.solve(method, max_iter=10_000)
    assert_same(ours.solve(method, max_iter=expected.num_iter).v, expected.v, atol=1e-3)


@pytest.mark.parametrize("scale", [0, 1e-12, 1e12])
def test_exact_methods_are_exact_and_silent_at_any_scale(scale):
    _, Q, _ = arguments("product")
    R = scale * np.random.default_rng(0).normal(size=(N, M))
    expected = original.DiscreteDP(R, Q, 0.9999).solve().v
    assert_allclose(DiscreteDP(R, Q, 0.9999).solve().v, expected, rtol=1e-9)


def test_a_huge_penalty_costs_no_accuracy():
    R, Q, beta = arguments("product")
    expected = original.DiscreteDP(R, Q, beta).solve().v
    assert_same(DiscreteDP(np.maximum(R, -1e15), Q, beta).solve().v, expected, atol=1e-9)


def test_an_epsilon_beyond_float64_is_reported():
    with pytest.warns(ConvergenceWarning, match="float64"):
        both("product")[0].solve("vi", epsilon=1e-30)


def test_actions_may_be_labelled_by_their_next_state():
    n = 50_000  # a table of states by labels would have 2.5 billion entries
    states = np.repeat(np.arange(n), 2)[1:]
    actions = np.stack([np.zeros(n, int), np.arange(n)], axis=1).ravel()[1:]
    Q = sp.csr_matrix((np.ones(len(states)), actions, np.arange(len(states) + 1)))
    result = DiscreteDP(actions / n, Q, 0.5, states, actions).solve()
    assert_array_equal(result.sigma, np.arange(n))
    assert_allclose(result.v, 2 * np.arange(n) / n, atol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_changes_between_solves_are_seen(form):
    def new_beta(ddp):
        ddp.beta = 0.5

    def write_rewards(ddp):
        ddp.R *= 3
        ddp.R.flat[ddp.R.argmin()] = 9

    def write_transitions(ddp):
        if sp.issparse(ddp.Q):
            ddp.Q.indices[:] = N - 1 - ddp.Q.indices
        else:
            ddp.Q[:] = ddp.Q[..., ::-1].copy()

    def new_transitions(ddp):
        ddp.Q = ddp.Q[::-1]

    ours, theirs = both(form)
    for change in (new_beta, write_rewards, write_transitions, new_transitions):
        before = ours.solve().v
        change(ours), change(theirs)
        assert_same(ours.solve().v, theirs.solve().v, atol=1e-10)
        assert_same(ours.bellman_operator(V), theirs.bellman_operator(V))
        assert abs(ours.solve().v - before).max() > 0.01


def test_harmful_changes_are_refused():
    ddp = both("sparse pairs")[0]
    ddp.solve()
    ddp.Q.indices[0] = 10**9
    with pytest.raises(ValueError, match="index is out of range"):
        ddp.solve()
    ddp.Q = sp.csr_matrix((len(ddp.R), N - 1))
    with pytest.raises(ValueError, match="Q has shape"):
        ddp.bellman_operator(V)


@pytest.mark.parametrize("at", [0, 1, -1])
@pytest.mark.parametrize(("part", "value"), [("indices", -1), ("indices", N), ("indptr", 10**9)])
def test_a_backup_refuses_an_index_that_was_damaged_after_the_last(part, at, value):
    ddp, out = both("sparse pairs")[0], np.zeros(N)
    ddp.R[np.isinf(ddp.R)] = 0.0
    ddp.bellman_operator(V)
    getattr(ddp.Q, part)[at] = value
    with pytest.raises(ValueError, match="index is out of range"):
        ddp.bellman_operator(V, Tv=out)
    assert not out.any()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix, np.asfortranarray, np.float32])
@pytest.mark.parametrize("n", [1, 7, 8, 21, 300])
def test_a_backup_may_overwrite_its_input(layout, n):
    rng = np.random.default_rng(n)
    Q, R, v = rng.dirichlet(np.ones(n), 3 * n), rng.integers(9, size=3 * n), rng.normal(size=n)
    q = (R + 0.9 * Q @ v).reshape(n, 3)
    ddp = type(both("product")[0])(R, layout(Q), 0.9, *divmod(np.arange(3 * n), 3))
    sigma, atol = np.empty(n, int), 1e-7 if layout is np.float32 else 1e-13
    assert ddp.bellman_operator(v, v, sigma) is v
    assert_same(v, q.max(axis=1), atol=atol)
    assert_same(q[np.arange(n), sigma], v, atol=2 * atol)


def test_the_chain_is_that_of_the_solve():
    ours, theirs = both("product")
    result = ours.solve()
    ours.Q[:] = 1 / N
    assert_same(result.mc.P, theirs.solve().mc.P)


@pytest.mark.parametrize(
    "read",
    [
        lambda result: result["mc"],
        lambda result: result.get("mc"),
        lambda result: result.pop("mc"),
        lambda result: dict(result)["mc"],
        lambda result: dict(result.items())["mc"],
        lambda result: list(result.values())[3],
        lambda result: result.copy()["mc"],
        lambda result: copy.deepcopy(result).mc,
        lambda result: pickle.loads(pickle.dumps(result)).mc,
    ],
)
def test_every_way_to_the_chain_gives_a_chain(read):
    chain = read(DiscreteDP(SMALL_R, SMALL_Q, 0.95).solve())
    assert chain.stationary_distributions.tolist() == [[0, 1]]


def test_a_pickled_program_keeps_its_default_cap():
    ours, theirs = both("shuffled", beta=0.999)
    restored = pickle.loads(pickle.dumps(ours))
    assert_allclose(restored.solve("mpi", k=0, epsilon=1e-6).v, theirs.solve().v, atol=1e-6)
    assert type(restored.max_iter) is type(ours.max_iter)


def test_quantecon_is_needed_only_for_the_chain():
    program = """
import sys
from fastrl.dropin.quantecon import DiscreteDP
result = DiscreteDP([[1.0]], [[[1.0]]], 0.5).solve()
repr(result)
assert "quantecon" not in sys.modules
sys.modules["quantecon"] = None
try:
    result.mc
except ImportError as error:
    print(result.v, error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.startswith("[2.] the controlled chain is a quantecon.MarkovChain")


HALVES = [[0.5, 0.5]] * 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((SMALL_R, SMALL_Q, 1.1), "beta is 1.1"),
        ((SMALL_R, HALVES, 0.9), "R has shape"),
        ((SMALL_R, np.ones((2, 2, 3)), 0.9), "Q has shape"),
        (([[1, 2], [-np.inf, -np.inf]], SMALL_Q, 0.9), "state 1 has no action"),
        (([1, 2, -np.inf], HALVES, 0.9, [0, 0, 1], [0, 1, 0]), "state 1 has no action"),
        (([1, 2, 3], HALVES, 0.9, [0, 0, 0], [0, 1, 2]), "state 1 has no action"),
        (([1, 2, 3], HALVES, 0.9), "s_indices is None"),
        (([1, 2, 3], HALVES, 0.9, [0, 0, 1], [0, 1]), "a_indices has shape"),
        (([1, 2, 3], HALVES, 0.9, [0, 1, 2], [0, 0, 0]), r"s_indices\[2\] is 2"),
        (([1, 2, 3], HALVES, 0.9, [0, 0, 1], [0, -1, 0]), r"a_indices\[1\] is -1"),
        (([1, 2, 3], HALVES, 0.9, [1, 0, 1], [4, 0, 4]), "state 1 and action 4 are a duplicate"),
    ],
)
def test_bad_input_is_refused_at_construction_as_by_the_original(given, message):
    with pytest.raises(ValueError, match=message):
        DiscreteDP(*given)
    with pytest.raises(ValueError, match=r"\w"):
        original.DiscreteDP(*given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ddp: ddp.solve("newton"), "method is 'newton'"),
        (lambda ddp: ddp.solve(max_iter=0), "max_iter is 0"),
        (lambda ddp: ddp.solve("vi", epsilon=np.nan), "epsilon is nan"),
        (lambda ddp: ddp.solve(v_init=[0, 0, 0]), "v_init has shape"),
        (lambda ddp: ddp.bellman_operator([0, np.nan]), r"v\[1\] is nan"),
        (lambda ddp: ddp.to_sa_pair_form().RQ_sigma([0, 1]), r"sigma\[1\] is 1"),
        (lambda ddp: DiscreteDP(ddp.R, 0.9 * ddp.Q, 0.9).solve(), "0.9 at state 0, action 0"),
        (lambda ddp: DiscreteDP([[1, np.nan], [1, 1]], ddp.Q, 0.9).solve(), r"R\[0, 1\] is nan"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(DiscreteDP(SMALL_R, SMALL_Q, 0.95))


def test_an_overridden_step_is_refused():
    def capped(base):
        class Capped(base):
            def bellman_operator(self, v, Tv=None, sigma=None):
                return super().bellman_operator(np.minimum(v, 0), Tv, sigma)

        return Capped(SMALL_R, SMALL_Q, 0.95)

    for method in METHODS:
        with pytest.raises(NotImplementedError, match="Capped overrides bellman_operator"):
            capped(DiscreteDP).solve(method)
    for base in DiscreteDP, original.DiscreteDP:
        with pytest.raises(NotImplementedError, match="Capped overrides bellman_operator"):
            backward_induction(capped(base), 2)
