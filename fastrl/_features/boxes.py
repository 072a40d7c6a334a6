"""Features of a point in a box.

Each input is first placed between 0 and 1. Outside finite bounds it counts as the nearer bound.
With no finite bound, x is placed at (1 + x / (1 + |x|)) / 2; with one, a distance y inside that
bound is y / (1 + y) from its end.
"""

import math
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.bounds import bounds
from ..kernels.compiler.jit import Array
from ..kernels.compiler.simd import LANES
from ..kernels.compiler.tile_codes import SHIFTS
from ..kernels.features import bases, tiles
from ..kernels.features.encoder import AXIS
from .base import MAX_ACTIVE, MAX_FEATURES, MAX_INPUTS, Features, stock_code

DEFAULT_SIZE = 2**22
_MOST_TILINGS = 2**12
_MOST_SHIFTS = 2**22  # tilings times inputs
_MOST_TILES = 2**24
_FAR = 1e300  # stands for infinity, which x / (1 + |x|) would turn into NaN


class _BoxFeatures(Features):
    def __init__(self, low: Any, high: ArrayLike | None) -> None:
        self.low, self.high = bounds(low, high)
        self.n_inputs = check.count("the size of low and high", len(self.low), 1, MAX_INPUTS)

    def _per_input(self, name: str, given: Any, least: int, most: int) -> Array:
        """A whole number for each input, from one for all or one for each."""
        array = check.shaped(name, check.numeric(name, given), (), (self.n_inputs,))
        good = (array >= least) & (array <= np.int64(most)) & (np.floor(array) == array)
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
    """`tilings` shifted grids over a box. An observation gives a 1 for its tile in each.

    A tile is 1 / `tiles` of the box wide; `tiles` is one number, or one for each input. Shifted
    grids need a tile more to cover the box, so there are tilings × Π(tiles + 1) features; one
    tiling has Π tiles. If those exceed `size`, by default 2**22, they are hashed into `size`.
    `low` may be a Gymnasium Box. Learners divide alpha by `tilings`.
    """

    dense = False

    def __init__(
        self,
        low: Any,
        high: ArrayLike | None = None,
        *,
        tilings: int = 8,
        tiles: ArrayLike = 8,
        size: int | None = None,
    ) -> None:
        super().__init__(low, high)
        most_tilings = min(_MOST_TILINGS, _MOST_SHIFTS // self.n_inputs)
        self.tilings = self.n_active = check.count("tilings", tilings, 1, most_tilings)
        self.tiles = self._per_input("tiles", tiles, 1, _MOST_TILES)
        size = DEFAULT_SIZE if size is None else size
        most = check.count("size", size, self.tilings, MAX_FEATURES)
        sides = self.tiles + (self.tilings > 1)
        grid = int(sides.prod()) if np.log2(sides).sum() < 31 else 2**31  # more than any size
        self.hashed = self.tilings * grid > most
        self.n_features = most if self.hashed else self.tilings * grid
        self.alpha_scale = 1 / self.tilings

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
        axes["span"] -= np.spacing(self.tiles + 1.0)  # the upper bound lies in the last tile
        self._define(
            {"low": self.low, "high": self.high, "tilings": self.tilings, "tiles": self.tiles}
            | {"size": self.n_features},
            *(axes, starts.astype(np.uint32), shifts),
            segment=most // self.tilings if self.hashed else 0,
        )

    def _code(self) -> Any:
        one_group = self.tilings == LANES and not self.hashed
        return stock_code(tiles.tile_one_group if one_group else tiles.tile)


def _displacements(tilings: int, n_inputs: int) -> list[int]:
    """How far each tiling is from the last along each input, in tiles / tilings.

    For a power of two these are Miller and Glanz's 1, 3, 5, ... A number that shared a factor with
    `tilings` would make some tilings coincide along its input.
    """
    return list(islice((k for k in count(1) if math.gcd(k, tilings) == 1), n_inputs))


class _Basis(_BoxFeatures):
    dense = True

    def _grid(self, name: str, counts: Array, span: Any = 1) -> Array:
        """The axes of a basis with so many functions along each input."""
        if np.log2(counts).sum() > math.log2(MAX_ACTIVE):
            raise ValueError(
                f"this {name} makes about 1e{np.log10(counts).sum():.0f} features of "
                f"{self.n_inputs} inputs; expected at most 2**24. Lower it, or use TileCoding"
            )
        self.n_features = self.n_active = int(counts.prod())
        self.alpha_scale = 1 / self.n_features
        axes = self._axes(span)
        axes["count"] = counts
        return axes


class FourierBasis(_Basis):
    """cos(π c·u) for every c in {0..order}^d, where u is the observation placed in the unit box.

    `order` is one number, or one for each input. Learners divide alpha by `n_features`.
    """

    def __init__(self, low: Any, high: ArrayLike | None = None, *, order: ArrayLike = 3) -> None:
        super().__init__(low, high)
        self.order = self._per_input("order", order, 1, MAX_ACTIVE)
        axes = self._grid("order", self.order + 1)
        last_block = self.n_features - self.n_features // (self.order[0] + 1)
        arguments = {"low": self.low, "high": self.high, "order": self.order}
        self._define(arguments, axes, segment=last_block)

    def _code(self) -> Any:
        return stock_code(bases.fourier)


class PolynomialBasis(_Basis):
    """Π x_i^c_i for every c in {0..order}^d, where x is the observation placed in [−1, 1]^d.

    `order` is one number, or one for each input. Learners divide alpha by `n_features`.
    """

    def __init__(self, low: Any, high: ArrayLike | None = None, *, order: ArrayLike = 2) -> None:
        super().__init__(low, high)
        self.order = self._per_input("order", order, 0, MAX_ACTIVE)
        arguments = {"low": self.low, "high": self.high, "order": self.order}
        self._define(arguments, self._grid("order", self.order + 1))

    def _one_step_alpha(self) -> float:
        """Only in the box's corners is every feature ±1. Elsewhere they are far smaller."""
        mean_square = math.prod((1 / np.arange(1, 2 * k + 2, 2)).sum() for k in self.order)
        return min(super()._one_step_alpha() * self.n_features / mean_square, 1.0)

    def _code(self) -> Any:
        return stock_code(bases.polynomial)


class RadialBasis(_Basis):
    """Gaussian bumps of height 1, on an even grid from `low` to `high`.

    `centers` is one number, or one for each input. `width` is the standard deviation, in spacings
    between centres. Learners divide alpha by the greatest squared norm of the features.
    """

    def __init__(
        self, low: Any, high: ArrayLike | None = None, *, centers: ArrayLike = 8, width: float = 0.7
    ) -> None:
        super().__init__(low, high)
        self.centers = self._per_input("centers", centers, 2, MAX_ACTIVE)
        self.width = check.positive("width", width)
        if not 1e-3 <= self.width <= 1e4:
            raise ValueError(f"width is {width}; expected from 0.001 to 10,000 spacings")
        axes = self._grid("number of centers", self.centers, self.centers - 1)
        axes["sharpness"] = 0.5 / self.width**2
        self.alpha_scale = 1 / math.prod(map(self._greatest_square, self.centers))
        arguments = {"low": self.low, "high": self.high, "centers": self.centers}
        self._define(arguments | {"width": self.width}, axes)

    def _greatest_square(self, centers: int) -> float:
        """Along one input, between the middle and the centre nearest to it."""
        places = np.linspace((centers - 1) // 2, (centers - 1) / 2, 9)
        reach = math.ceil(7 * self.width) + 1  # beyond which squares are below 1e-21
        near = np.arange(max(centers // 2 - reach, 0), min(centers // 2 + reach, centers))
        return float(max(np.exp(-(((near - x) / self.width) ** 2)).sum() for x in places))

    def _code(self) -> Any:
        return stock_code(bases.radial)
