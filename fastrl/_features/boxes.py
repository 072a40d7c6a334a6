"""Features of a point in a box.

Each input is first normalised to [0, 1], and clipped to any finite bound. With no finite bound, x
maps to (1 + x / (1 + |x|)) / 2. With one, a distance y from that bound maps to y / (1 + y).
"""

from __future__ import annotations

import math
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.bounds import bounds
from ..kernels.compiler.jit import Array
from ..kernels.compiler.simd import LANES
from ..kernels.compiler.tile_codes import SHIFTS
from ..kernels.features import bases
from ..kernels.features.encoder import AXIS
from ..kernels.features.tiles import tile, tile_one_group
from .base import MAX_ACTIVE, MAX_FEATURES, MAX_INPUTS, Features
from .spread import Spread
from .watching import judge

if TYPE_CHECKING:
    from gymnasium.spaces import Box

DEFAULT_SIZE = 2**22
_MAX_TILINGS = 2**12
_MAX_SHIFTS = 2**22  # tilings times inputs
_MAX_TILES = 2**24
_FAR = 1e300  # It stands for infinity, which x / (1 + |x|) would turn into NaN.
_FAMILIES = {"legendre": bases.legendre, "powers": bases.powers}


class _BoxFeatures(Features):
    low: Array
    high: Array

    def __init__(self, low: ArrayLike | Box, high: ArrayLike | None) -> None:
        self.low, self.high = bounds(low, high)
        self.n_inputs = check.count("the size of low and high", len(self.low), 1, MAX_INPUTS)

    def _define(self, arguments: dict[str, Any], code: Any, *tables: Any) -> None:
        super()._define({"low": self.low, "high": self.high, **arguments}, code, *tables)

    def _resolve(self, parts: Array, ignored: Array) -> None:
        """Record how many parts of each input's range the features tell apart."""
        self._spread = Spread(self.low, self.high, np.where(ignored, 0, np.maximum(parts, 64)))
        self._judge = partial(judge, self._spread.check, self.n_inputs)

    def _per_input(self, name: str, given: Any, least: int, most: int) -> Array:
        """A whole number for each input, given one number for all inputs or one for each."""
        array = check.shaped(name, check.numeric(name, given), (), (self.n_inputs,))
        good = (array >= least) & (array <= np.int64(most)) & (np.floor(array) == array)
        good &= array.dtype != bool
        check.require(name, array, good, f"a whole number from {least} to {most}")
        return check.read_only(np.broadcast_to(array, self.n_inputs).astype(np.int64))

    def _axes(self, span: Any) -> Array:
        floor, ceiling = np.isfinite(self.low), np.isfinite(self.high)
        axes = np.zeros(self.n_inputs, AXIS)
        axes["low"], axes["high"] = np.maximum(self.low, -_FAR), np.minimum(self.high, _FAR)
        axes["unbounded"], axes["span"] = ~(floor & ceiling), span
        axes["origin"] = np.where(floor, self.low, np.where(ceiling, self.high, 0))
        width = self.high - self.low
        axes["scale"] = span / np.where(width > 1 / _FAR, width, np.inf)
        axes["shift"] = ~floor
        axes["gain"] = span / np.where(floor | ceiling, 1, 2)
        return axes


class TileCoding(_BoxFeatures):
    """Shifted grids over a box, in each of which an observation activates one tile.

    Shifted grids need one more tile to cover the box, so there are tilings × Π(tiles + 1)
    features. A single tiling has Π tiles. Learners divide `alpha` by `tilings`.

    Parameters
    ----------
    low : array_like or gymnasium.spaces.Box
        The lower bound of each input, or a Box that holds both bounds. Bounds may be infinite.
    high : array_like, optional
        The upper bound of each input, unless `low` is a Box. An input beyond a finite bound
        counts as that bound.
    tilings : int, default 8
        The number of grids, and so of active features.
    tiles : int or array_like of int, default 8
        The number of tiles across the box, for all inputs or for each.
    size : int, optional
        The most features, by default 2**22. If there are more tiles, they are hashed into `size`.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The bounds. See `Features` for the attributes that all features have.
    hashed : bool
        Whether the tiles are hashed.

    Examples
    --------
    >>> tiles = fastrl.TileCoding([-1.2, -0.07], [0.6, 0.07], tilings=8, tiles=8)
    >>> tiles.n_features
    648
    >>> float(tiles([-0.5, 0.0]) @ tiles([-0.45, 0.0]))  # Nearby points share most tiles.
    6.0
    """

    dense = False
    tilings: int
    tiles: Array
    hashed: bool

    def __init__(
        self,
        low: ArrayLike | Box,
        high: ArrayLike | None = None,
        *,
        tilings: int = 8,
        tiles: ArrayLike = 8,
        size: int | None = None,
    ) -> None:
        super().__init__(low, high)
        max_tilings = min(_MAX_TILINGS, _MAX_SHIFTS // self.n_inputs)
        self.tilings = self.n_active = check.count("tilings", tilings, 1, max_tilings)
        self.tiles = self._per_input("tiles", tiles, 1, _MAX_TILES)
        size = DEFAULT_SIZE if size is None else size
        most = check.count("size", size, self.tilings, MAX_FEATURES)
        sides = self.tiles + (self.tilings > 1)
        grid = int(sides.prod()) if np.log2(sides).sum() < 31 else 2**31  # No size is so big.
        self.hashed = self.tilings * grid > most
        self.n_features = most if self.hashed else self.tilings * grid
        self.alpha_scale = 1 / self.tilings
        self._resolve(self.tiles * self.tilings, ignored=sides == 1)

        numbers = np.arange(-(-self.tilings // LANES) * LANES).reshape(-1, LANES)  # of tilings
        shifts = np.zeros((len(numbers), self.n_inputs), SHIFTS)
        steps = np.array(_displacements(self.tilings, self.n_inputs))
        shifts["offsets"] = numbers[:, None] * steps[:, None] % self.tilings / self.tilings
        starts: Array
        if self.hashed:
            words = np.random.SeedSequence(0).generate_state(self.n_inputs + numbers.size)
            multipliers, starts = words[: self.n_inputs] | 1, words[self.n_inputs :]
        else:
            multipliers, starts = grid // np.cumprod(sides), numbers * grid
        shifts["multipliers"] = multipliers[:, None]

        axes = self._axes(self.tiles)
        axes["span"] -= np.spacing(self.tiles + 1.0)  # The upper bound is in the last tile.
        self._segment = most // self.tilings if self.hashed else 0
        code = tile_one_group if self.tilings == LANES and not self.hashed else tile
        arguments = {"tilings": self.tilings, "tiles": self.tiles, "size": self.n_features}
        self._define(arguments, code, axes, starts.astype(np.uint32), shifts)


def _displacements(tilings: int, n_inputs: int) -> list[int]:
    """The offset between successive tilings along each input, in units of 1 / tilings of a tile.

    For a power of two these are Miller and Glanz's 1, 3, 5, ... A number that shared a factor with
    `tilings` would make some tilings coincide along its input.
    """
    return list(islice((k for k in count(1) if math.gcd(k, tilings) == 1), n_inputs))


class _Basis(_BoxFeatures):
    dense = True

    def _grid(self, name: str, counts: Array, span: Any = 1) -> Array:
        """The axes of a basis with `counts` functions along each input."""
        if np.log2(counts).sum() > math.log2(MAX_ACTIVE):
            raise ValueError(
                f"this {name} makes about 1e{np.log10(counts).sum():.0f} features of "
                f"{self.n_inputs} inputs; expected at most 2**24. Lower it, or use TileCoding"
            )
        self.n_features = self.n_active = int(counts.prod())
        self.alpha_scale = 1 / self.n_features
        self._resolve(8 * counts, ignored=counts == 1)
        axes = self._axes(span)
        axes["count"] = counts
        return axes


class FourierBasis(_Basis):
    """The features cos(π c·u) for every c in {0, ..., order}^d.

    Here u is the observation normalised to [0, 1]^d. Learners divide `alpha` by `n_features`.

    Parameters
    ----------
    low : array_like or gymnasium.spaces.Box
        The lower bound of each input, or a Box that holds both bounds. Bounds may be infinite.
    high : array_like, optional
        The upper bound of each input, unless `low` is a Box. An input beyond a finite bound
        counts as that bound.
    order : int or array_like of int, default 3
        The highest frequency, at least 1, for all inputs or for each.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The bounds. See `Features` for the attributes that all features have.

    Examples
    --------
    >>> fastrl.FourierBasis(0, 3, order=2)(1).round(2)
    array([ 1. ,  0.5, -0.5])
    """

    order: Array

    def __init__(
        self, low: ArrayLike | Box, high: ArrayLike | None = None, *, order: ArrayLike = 3
    ) -> None:
        super().__init__(low, high)
        self.order = self._per_input("order", order, 1, MAX_ACTIVE)
        axes = self._grid("order", self.order + 1)
        self._segment = self.n_features - self.n_features // (self.order[0] + 1)
        self._define({"order": self.order}, bases.fourier, axes)


class PolynomialBasis(_Basis):
    """The features Π P_c_i(x_i) for every c in {0, ..., order}^d.

    Here P_k is a polynomial of degree k, and x is the observation normalised to [−1, 1]^d. Learners
    divide `alpha` by `n_features`.

    Parameters
    ----------
    low : array_like or gymnasium.spaces.Box
        The lower bound of each input, or a Box that holds both bounds. Bounds may be infinite.
    high : array_like, optional
        The upper bound of each input, unless `low` is a Box. An input beyond a finite bound
        counts as that bound.
    order : int or array_like of int, default 3
        The highest degree, for all inputs or for each.
    family : {"legendre", "powers"}, default "legendre"
        Whether P_k is Legendre's polynomial or x**k. Both can represent the same functions. But
        powers resemble each other, so gradient steps learn with them very slowly.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The bounds. See `Features` for the attributes that all features have.

    Examples
    --------
    >>> fastrl.PolynomialBasis(0, 4, order=2)(3)
    array([ 1.   ,  0.5  , -0.125])
    >>> fastrl.PolynomialBasis(0, 4, order=2, family="powers")(3)
    array([1.  , 0.5 , 0.25])
    """

    order: Array
    family: str

    def __init__(
        self,
        low: ArrayLike | Box,
        high: ArrayLike | None = None,
        *,
        order: ArrayLike = 3,
        family: Literal["legendre", "powers"] = "legendre",
    ) -> None:
        super().__init__(low, high)
        self.order = self._per_input("order", order, 0, MAX_ACTIVE)
        self.family = check.choice("family", family, list(_FAMILIES))
        arguments = {"order": self.order, "family": self.family}
        self._define(arguments, _FAMILIES[self.family], self._grid("order", self.order + 1))

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        family: Any = "powers" if fields.version == 1 else fields["family"]
        return cls(fields["low"], fields["high"], order=fields["order"], family=family)

    def _one_step_alpha(self) -> float:
        """Take larger steps, because features reach ±1 only in the box's corners."""
        mean_square = math.prod((1 / np.arange(1, 2 * k + 2, 2)).sum() for k in self.order)
        gain = self.n_features / mean_square
        # Legendre's rise so steeply at the bounds that the whole gain makes traces unstable.
        return min(super()._one_step_alpha() * (gain if self.family == "powers" else gain**0.5), 1)


class RadialBasis(_Basis):
    """Gaussian bumps of height 1, centred on an even grid from `low` to `high`.

    Learners divide `alpha` by the greatest squared norm of the features.

    Parameters
    ----------
    low : array_like or gymnasium.spaces.Box
        The lower bound of each input, or a Box that holds both bounds. Bounds may be infinite.
    high : array_like, optional
        The upper bound of each input, unless `low` is a Box. An input beyond a finite bound
        counts as that bound.
    centers : int or array_like of int, default 8
        The number of centres, at least 2, along all inputs or along each.
    width : float, default 0.7
        The standard deviation, in spacings between centres, from 0.001 to 10,000.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The bounds. See `Features` for the attributes that all features have.

    Examples
    --------
    >>> fastrl.RadialBasis(0, 2, centers=3, width=1)(0).round(2)
    array([1.  , 0.61, 0.14])
    """

    centers: Array
    width: float

    def __init__(
        self,
        low: ArrayLike | Box,
        high: ArrayLike | None = None,
        *,
        centers: ArrayLike = 8,
        width: float = 0.7,
    ) -> None:
        super().__init__(low, high)
        self.centers = self._per_input("centers", centers, 2, MAX_ACTIVE)
        self.width = check.positive("width", width)
        if not 1e-3 <= self.width <= 1e4:
            raise ValueError(f"width is {width}; expected from 0.001 to 10,000 spacings")
        axes = self._grid("number of centers", self.centers, self.centers - 1)
        axes["sharpness"] = 0.5 / self.width**2
        self.alpha_scale = 1 / math.prod(map(self._greatest_square, self.centers))
        self._define({"centers": self.centers, "width": self.width}, bases.radial, axes)

    def _greatest_square(self, centers: int) -> float:
        """The greatest squared norm along one input, which is found near its middle."""
        places = np.linspace((centers - 1) // 2, (centers - 1) / 2, 9)
        reach = math.ceil(7 * self.width) + 1  # Farther bumps add less than 1e-21.
        near = np.arange(max(centers // 2 - reach, 0), min(centers // 2 + reach, centers))
        return float(max(np.exp(-(((near - x) / self.width) ** 2)).sum() for x in places))
