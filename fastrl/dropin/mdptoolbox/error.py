"""The errors for arrays that do not describe a Markov decision process."""


class Error(Exception):
    """The base of this module's errors. `message` holds the text."""

    default_msg = "the model is not valid"

    def __init__(self, msg: str | None = None) -> None:
        self.message = self.default_msg if msg is None else msg
        super().__init__(self.message)


class InvalidError(Error):
    """The shapes of transitions and rewards do not fit, or a reward is no number."""


class NonNegativeError(Error):
    """A transition probability is negative."""

    default_msg = "a transition probability is below 0"


class SquareError(Error):
    """A transition matrix is not square."""

    default_msg = "a transition matrix has unequal numbers of rows and columns"


class StochasticError(Error):
    """A row of a transition matrix does not sum to 1."""

    default_msg = "a row of a transition matrix does not sum to 1"
