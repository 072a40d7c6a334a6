"""Public docstrings follow numpydoc, name every parameter, and have examples that run."""

import contextlib
import doctest
import inspect
import re
from importlib import import_module

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import fastrl

MODULES = [
    "fastrl",
    "fastrl.envs",
    "fastrl.dropin.quantecon",
    "fastrl.dropin.mdptoolbox.example",
    "fastrl.dropin.mdptoolbox.mdp",
    "fastrl.dropin.mdptoolbox.util",
    "fastrl.dropin.sb3",
]
LONGEST_PARAMETER = 110  # characters of one parameter in what help() shows


def is_ours(value):
    owner = getattr(value, "fget", None) or getattr(value, "func", value)
    return (getattr(owner, "__module__", None) or "").startswith("fastrl")


def exported():
    for module in map(import_module, MODULES):
        later = [name for names in getattr(module, "_LATER", {}).values() for name in names]
        names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
        for name in sorted({*names, *later}):
            if is_ours(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def members():
    """Each public method and property once, under the class that defines it."""
    found = {}
    for _, cls in exported():
        for base in filter(is_ours, cls.__mro__) if inspect.isclass(cls) else ():
            for name, value in vars(base).items():
                is_public = name[0] != "_" and hasattr(base, name)
                if is_public and (isinstance(value, property) or inspect.isroutine(value)):
                    found[f"{base.__module__}.{base.__name__}.{name}"] = getattr(base, name)
    return found


EXPORTED, MEMBERS = dict(exported()), members()
PUBLIC = EXPORTED | MEMBERS
CALLABLE = [
    name
    for name, value in PUBLIC.items()
    if callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException))
]


def parsed(name):
    return NumpyDocString(inspect.getdoc(PUBLIC[name]) or "")


def parameters(name):
    taken = inspect.signature(PUBLIC[name]).parameters
    return {key: value for key, value in taken.items() if key != "self" and key[0] != "_"}


def documented(entries):
    return {word.strip(" *\\") for entry in entries for word in entry.name.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_a_summary_of_its_own(name):
    summary = " ".join(parsed(name)["Summary"])
    assert summary.endswith("."), summary
    assert "attrgetter" not in inspect.getdoc(PUBLIC[name])


def test_no_signature_hides_a_default():
    assert [name for name in CALLABLE if "<factory>" in str(parameters(name))] == []


@pytest.mark.parametrize("name", CALLABLE)
def test_parameters_and_results_are_described(name):
    sections, value = parsed(name), PUBLIC[name]
    entries = sections["Parameters"] + sections["Other Parameters"]
    if inspect.isclass(value) and not entries:  # a record, whose fields are its attributes
        assert parameters(name).keys() <= documented(sections["Attributes"])
    else:
        assert documented(entries) == parameters(name).keys()
    assert all(entry.type and entry.desc for entry in entries)
    if not inspect.isclass(value):
        returned = inspect.signature(value).return_annotation
        assert bool(sections["Returns"]) == (returned not in (None, "None", "NoReturn"))


@pytest.mark.parametrize("name", CALLABLE)
def test_the_signature_is_typed_and_short(name):
    for parameter in parameters(name).values():
        assert len(str(parameter)) <= LONGEST_PARAMETER, parameter
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            assert not re.search(r": '?(typing\.)?Any'?( =|$)", str(parameter)), parameter


@pytest.mark.parametrize("name", [name for name in CALLABLE if name in EXPORTED])
def test_functions_and_classes_have_an_example(name):
    assert ">>>" in "".join(parsed(name)["Examples"])


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in str(PUBLIC[name].__doc__)])
def test_the_example_prints_what_it_says(name, tmp_path):
    """Examples may use `fastrl` and `np` without importing them."""
    names = {"fastrl": fastrl, "np": np}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with contextlib.chdir(tmp_path):
        assert runner.run(test).failed == 0
