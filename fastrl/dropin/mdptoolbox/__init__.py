"""pymdptoolbox's interface, solved by fastrl."""

from . import error, example, mdp, util

__all__ = ["error", "example", "mdp", "util"]
