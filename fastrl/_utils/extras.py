"""Import a library that only one of fastrl's extras installs."""

from importlib import import_module
from typing import Any


def require_extra(module: str, user: str, *, extra: str) -> Any:
    """Import `module`, or raise an error that says which extra `user` needs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        message = f"{user} needs {package}: install fastrl with its `{extra}` extra"
        raise ModuleNotFoundError(message, name=package) from error
