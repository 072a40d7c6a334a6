"""Every argument of every public call is in some case."""

import inspect
import itertools
from functools import partial
from importlib import import_module
from pathlib import Path

import fastrl

from ..test_docstrings import CALLABLE, PUBLIC
from .harness import definition, fuzz, listing

EXEMPT = {
    # Users get these records from fastrl, and do not make them.
    *("AverageRewardSolution", "Batch", "Hand", "History", "ImprovedPolicy", "LSPIResult"),
    *("OfflineEstimate", "Solution", "SweepResult"),
    # These have the constructor of MDP.
    *("Blackjack", "BoyanChain", "CarRental", "Grid"),
    # Calling features runs these steps, with rows that are checked already.
    *("entries", "matrix", "raise_fault", "rows"),
}


def uncovered(public, cases):
    """Such as "solve(tol)", for each argument that no case replaces."""
    for function in map(definition, public):
        for name, parameter in inspect.signature(function).parameters.items():
            is_own = name not in ("self", "cls") and name[0] != "_"
            is_named = parameter.kind is not parameter.VAR_KEYWORD
            if is_own and is_named and name not in cases.get(function, ()):
                yield f"{function.__qualname__}({name})"


def every_run(test):
    """The arguments that pytest gives a test, also where it is marked as long."""
    marks = [mark.args for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    choices = [[named(names, row) for row in rows] for names, rows in marks]
    for parts in itertools.product(*choices):
        yield {name: value for part in parts for name, value in part.items()}


def named(names, row):
    is_single = isinstance(names, str)
    values = row.values if hasattr(row, "marks") else [row] if is_single else row
    return dict(zip([names] if is_single else names, values, strict=True))


def all_cases(request):
    with listing() as cases:
        for path in Path(__file__).parent.glob("test_*.py"):
            if path.stem in ("test_coverage", "test_harness"):
                continue
            members = vars(import_module(f".{path.stem}", __package__))
            for name, test in members.items():
                if name.startswith("test_") and calls_fuzz(test, members):
                    for given in every_run(test):
                        fixtures = inspect.signature(test).parameters.keys() - given.keys()
                        test(**given, **{key: request.getfixturevalue(key) for key in fixtures})
    return cases


def calls_fuzz(test, members):
    """Whether it does so itself, or through a function of its file."""
    used = [test, *(members.get(name) for name in test.__code__.co_names)]
    return any("fuzz" in x.__code__.co_names for x in used if inspect.isfunction(x))


def test_every_public_argument_has_a_case(request):
    """The drop-ins are left out, since tests/dropin compares them with their originals."""
    public = [PUBLIC[name] for name in CALLABLE if ".dropin." not in name]
    assert {call.__name__ for call in public} >= EXEMPT
    missing = [*uncovered((x for x in public if x.__name__ not in EXEMPT), all_cases(request))]
    assert not missing, f"add cases to tests/fuzz for {', '.join(missing)}"


def test_a_new_call_or_argument_would_be_noticed():
    with listing() as cases:
        fuzz(partial(fastrl.solve, tol=1), {"mdp": None, "gamma": 0.5, "progress": False})
    missing = uncovered([fastrl.solve, fastrl.UCB], cases)
    assert [*missing] == ["solve(tol)", "UCB(c)"]
