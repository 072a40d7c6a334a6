"""The drop-ins keep the originals' kinds of error, so those are turned into the API's first."""

from functools import wraps

import numpy as np
import pytest

from fastrl.dropin import mdptoolbox, quantecon

from .harness import fuzz

rng = np.random.default_rng(0)
Q, R, V = rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3)), rng.random(4)
P, SIGMA, PAIRS = Q.swapaxes(0, 1).copy(), np.array([0, 2, 1, 0]), np.array([9, 0, 5, 7, 2, 6])
PRODUCT = {"R": R, "Q": Q, "beta": 0.75}
LISTED = {"R": R.ravel()[PAIRS], "Q": Q.reshape(12, 4)[PAIRS], "beta": 0.75}
LISTED |= {"s_indices": PAIRS // 3, "a_indices": PAIRS % 3}
# The drop-ins take what their originals do, which convert with float() and int().
VALUES = "None fill negative inf -inf kept"
ORIGINAL = {
    "v v_init v_term h initial_value": VALUES,
    "R reward r1 r2": "inf -inf kept overflow unused",
    "Q transitions": "unused",
    "a_indices max_iter n_iter": "huge",
    "max_iter": "None inf",
    "epsilon": "None above-1 negative inf -inf",
    "k": "negative -inf",
    "max_iter k T N eval_type": "boolean",
    "max_iter N": "fraction",
    "max_iter N discount epsilon r1 r2 p": "text",
    "Tv out out_argmax sigma": "None unused",  # They are only written to.
}


def as_refusals(call):
    @wraps(call)
    def translated(*args, **arguments):
        try:
            return call(*args, **arguments)
        except (AssertionError, NotImplementedError, mdptoolbox.error.Error) as error:
            raise ValueError(*error.args) from error
        except ValueError as error:
            raise ValueError(*error.args, *getattr(error, "__notes__", ())) from error

    return translated


def outcome(result):
    return (result.v, result.sigma) if isinstance(result, dict) else result


@pytest.mark.parametrize("arguments", [PRODUCT, LISTED], ids=["product", "pairs"])
def test_a_program(arguments):
    def call(**arguments):
        ddp = quantecon.DiscreteDP(**arguments)
        return [outcome(x.solve()) for x in (ddp, ddp.to_product_form(), ddp.to_sa_pair_form())]

    unnamed = ["Q"] * (arguments is LISTED)
    fuzz(as_refusals(call), arguments, accepts=ORIGINAL, unnamed=unnamed)


def test_what_states_and_actions_stand_for():
    def call(**arguments):
        result = quantecon.DiscreteDP(**PRODUCT, **arguments).solve()
        return result.sigma, np.shape(result.state_values)[:1], np.shape(result.sigma_values)[:1]

    arguments = {"state_values": V, "action_values": np.arange(3.0)}
    accepts = {"state_values action_values": "ignored None"}
    fuzz(call, arguments, of=quantecon.DiscreteDP, accepts=accepts)


SETTINGS = {"v_init": V, "epsilon": 0.125, "max_iter": 3}
METHODS = {
    "solve": {"method": "mpi", **SETTINGS, "k": 2},
    "value_iteration": SETTINGS,
    "policy_iteration": {"v_init": V, "max_iter": 3},
    "linprog_simplex": {"v_init": V, "max_iter": 3},
    "bellman_operator": {"v": V, "Tv": np.zeros(4), "sigma": np.zeros(4, int)},
    "compute_greedy": {"v": V, "sigma": np.zeros(4, int)},
    "evaluate_policy": {"sigma": SIGMA},
    "RQ_sigma": {"sigma": SIGMA},
}


@pytest.mark.parametrize("form", [PRODUCT, pytest.param(LISTED, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", METHODS)
def test_a_programs_methods(form, name):
    arguments = METHODS[name]
    written = {"Tv", "sigma"} & arguments.keys() if "v" in arguments else ()
    method, costly = getattr(quantecon.DiscreteDP(**form), name), {"k"} & arguments.keys()
    accepts = ORIGINAL | {"sigma": "negative"}  # It indexes as NumPy does.
    options = {"accepts": accepts, "in_place": written, "costly": costly}
    fuzz(as_refusals(method), arguments, result=outcome, **options)


def test_a_programs_other_calls():
    ddp = quantecon.DiscreteDP(**PRODUCT)
    accepts = ORIGINAL | {"sigma": "negative", "vals": "negative nan inf -inf kept"}
    fuzz(lambda sigma, v: ddp.T_sigma(sigma)(v), {"sigma": SIGMA, "v": V}, accepts=accepts)
    outputs = {"out": np.zeros(4), "out_argmax": np.zeros(4, int)}
    fuzz(ddp.s_wise_max, {"vals": R, **outputs}, accepts=accepts, in_place=outputs)
    fuzz(quantecon.backward_induction, {"ddp": ddp, "T": 2, "v_term": V}, accepts=accepts)


MODEL = {"transitions": P, "reward": R}
DISCOUNTED = {**MODEL, "discount": 0.75}
SOLVERS = {
    "FiniteHorizon": {**DISCOUNTED, "N": 2, "h": V},
    "PolicyIteration": {**DISCOUNTED, "policy0": SIGMA, "max_iter": 3, "eval_type": 1},
    "PolicyIterationModified": {**DISCOUNTED, "epsilon": 0.125, "max_iter": 3},
    "ValueIteration": {
        **DISCOUNTED,
        "reward": P,
        "epsilon": 0.125,
        "max_iter": 3,
        "initial_value": V,
    },
    "RelativeValueIteration": {**MODEL, "epsilon": 0.125, "max_iter": 3},
}


@pytest.mark.parametrize("name", SOLVERS)
def test_toolbox_solvers(name):
    def call(**arguments):
        solver = getattr(mdptoolbox.mdp, name)(**arguments)
        solver.run()
        return solver.V, solver.policy

    # As in the original, messages say P and R.
    fuzz(as_refusals(call), SOLVERS[name], accepts=ORIGINAL | {"policy0": "None"}, unnamed=MODEL)


def test_toolbox_q_learning():
    def call(**arguments):
        return mdptoolbox.mdp.QLearning(P, R, **arguments).max_iter

    accepts = ORIGINAL | {"discount": "negative"}  # This class checks no range.
    fuzz(as_refusals(call), {"discount": 0.75, "n_iter": 10_000}, accepts=accepts)


def test_toolbox_examples_and_checks():
    def rand(**arguments):
        np.random.seed(0)  # noqa: NPY002
        return mdptoolbox.example.rand(**arguments)

    forest, mask = {"S": 3, "r1": 4.0, "r2": 2.0, "p": 0.25}, {"mask": "None negative"}
    fuzz(as_refusals(mdptoolbox.example.forest), forest, accepts=ORIGINAL)
    fuzz(as_refusals(rand), {"S": 4, "A": 2, "mask": np.eye(4)}, accepts=mask, in_place=["mask"])
    fuzz(as_refusals(mdptoolbox.util.check), {"P": P, "R": R}, accepts=ORIGINAL, unnamed=["P"])
    fuzz(as_refusals(mdptoolbox.util.checkSquareStochastic), {"matrix": P[0]})
