"""Objects that tell Numba their type when they are passed to compiled code, or else refuse."""

from typing import Any

from numba.extending import typeof_impl


class NumbaArgument:
    def _numba_type(self) -> Any:
        """It is asked at each call, and raises TypeError if compiled code cannot take it."""
        raise NotImplementedError

    @property
    def _numba_type_(self) -> Any:
        """Numba's quick way to a type. From Python 3.13, it prints any other error from here."""
        try:
            return self._numba_type()
        except TypeError as error:
            raise AttributeError(error) from error


def _refuse(value: NumbaArgument, _: Any) -> Any:
    """Numba comes here if the quick way has failed, and passes this error on."""
    return value._numba_type()


typeof_impl.register(NumbaArgument, _refuse)
