"""QuantEcon's discrete dynamic programs, solved by fastrl."""

from ._ddp import DiscreteDP, backward_induction
from ._result import DPSolveResult

__all__ = ["DPSolveResult", "DiscreteDP", "backward_induction"]
