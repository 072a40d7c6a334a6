"""A sweep's settings: the combinations of a grid, and their names."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief

Setting: TypeAlias = dict[str, Any]
Learner: TypeAlias = Callable[..., Any]

LEARNER = "learner"  # This parameter tells several learners apart.
_MOST_SETTINGS, MOST_RUNS = 2**20, 2**24


def learners_by_name(learner: Any) -> dict[str | None, Learner]:
    """Map each learner's name to the learner. If only one was given, its name is None."""
    if callable(learner):
        return {None: learner}
    if not (isinstance(learner, Mapping | list | tuple) and learner):
        raise TypeError(
            f"learner is {brief(learner)}; expected a class such as fastrl.Sarsa, "
            "a function that makes an agent, or a list or dict of these"
        )
    named = learner.items() if isinstance(learner, Mapping) else zip(learner, learner, strict=True)
    learners: dict[str | None, Learner] = {label(name): make for name, make in named}
    if len(learners) < len(learner):
        raise ValueError("learner has two entries with the same name; pass a dict that names them")
    for name, make in learners.items():
        if not callable(make):
            raise TypeError(f"learner holds {name}; expected a class or a function, not an agent")
    return learners


def combinations(grid: Any, fixed: Mapping[str, Any], reserved: list[str]) -> list[Setting]:
    """Every combination of one dict's values, the last changing fastest; or of several dicts'."""
    grids = [{}] if grid is None else [grid] if isinstance(grid, Mapping) else grid
    if not (isinstance(grids, list | tuple) and all(isinstance(g, Mapping) for g in grids)):
        raise TypeError(f"grid is {brief(grid)}; expected a dict of lists, or a list of such dicts")
    if not grids:
        raise ValueError("grid is an empty list; expected at least one dict")
    settings: list[Setting] = []
    for part in grids:
        for name in (*part, *fixed):
            if not isinstance(name, str):
                raise TypeError(
                    f"{brief(name)} is a key of grid or fixed; expected an argument's name"
                )
            if name in reserved:
                raise ValueError(
                    f"{name} is among the settings, but is an argument of sweep itself"
                )
            if name in part and name in fixed:
                raise ValueError(f"{name} is in both grid and fixed")
        choices = [_choices(name, values) for name, values in part.items()]
        if len(settings) + math.prod(map(len, choices)) > _MOST_SETTINGS:
            raise ValueError(f"grid has more than {_MOST_SETTINGS:,} combinations")
        settings += [dict(zip(part, row, strict=True)) for row in product(*choices)]
    return settings


def _choices(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | Set) or not np.iterable(values):
        raise TypeError(
            f"grid[{name!r}] is {brief(values)}; expected a list of values to try. "
            "One that all runs share goes in fixed="
        )
    if not (choices := as_list(f"grid[{name!r}]", values)):
        raise ValueError(f"grid[{name!r}] is empty; expected at least one value")
    return choices


def read_seeds(seeds: Any) -> Sequence[int]:
    """The seeds of a sweep, from their count or a list of them."""
    if not np.iterable(seeds):
        return range(check.count("seeds", seeds, least=1))
    listed = enumerate(as_list("seeds", seeds, MOST_RUNS))
    given = np.array([checked_seed(f"seeds[{i}]", x) for i, x in listed], object)
    if not len(given):
        raise ValueError("seeds is empty; expected a count, or at least one seed")
    firsts = np.isin(np.arange(len(given)), np.unique(given, return_index=True)[1])
    check.require("seeds", given, firsts, "each seed once, since a repeat gives the same run")
    return given.tolist()


def checked_seed(name: str, seed: Any) -> int:
    """As `check.count`, but also accepts the 64-bit and 128-bit seeds that NumPy generates."""
    large = isinstance(seed, int | np.integer) and seed >= 2**63
    return int(seed) if large else check.count(name, seed)


def as_list(name: str, values: Any, most: int = _MOST_SETTINGS) -> list[Any]:
    """The items of a list, array, column or tensor, with scalars converted to Python's types."""
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise TypeError(f"{name} is {brief(values)}; expected a list")
    if operator.length_hint(values) > most or len(items := [*islice(values, most + 1)]) > most:
        raise ValueError(f"{name} has more than {most:,} items")
    return [x.item() if getattr(x, "ndim", None) == 0 else x for x in items]


def identity(value: Any) -> Any:
    """A hashable key that tells a parameter's values apart, even unhashable ones."""
    try:
        hash(value)
    except TypeError:
        if isinstance(value, list | tuple):
            return tuple(map(identity, value))
        if isinstance(value, dict):
            return frozenset((key, identity(item)) for key, item in value.items())
        if isinstance(value, np.ndarray):  # A loaded sweep has a copy per setting, so use content.
            return value.shape, value.dtype, hash(value.tobytes())
        return type(value), id(value)
    return value


def is_number(value: Any) -> bool:
    """Whether a value is a finite number, and so can go on a numeric axis."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def label(value: Any) -> str:
    """A short text for a value, for legends and messages."""
    if isinstance(value, float):
        # Keep more digits of a short decimal, and of a discount that is close to 1.
        exact = math.isclose(float(f"{value:.8g}"), value, rel_tol=1e-12)
        return f"{value:.{8 if exact or abs(value - 1) < 1e-3 else 4}g}"
    if isinstance(value, np.ndarray) and value.size > 6:
        return f"array{value.shape}"
    text = " ".join(str(getattr(value, "__name__", value)).split())
    return text if len(text) <= 60 else f"{text[:59]}…"


def describe(setting: Setting) -> str:
    """Such as 'Sarsa, alpha=0.1'."""
    return ", ".join(label(v) if k == LEARNER else f"{k}={label(v)}" for k, v in setting.items())
