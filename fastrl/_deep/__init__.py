"""Learners whose values are a torch network. Nothing else in fastrl imports this package."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "DQN, DeepSarsa and DeepTD need torch: install fastrl with its `torch` extra", name="torch"
    ) from error
