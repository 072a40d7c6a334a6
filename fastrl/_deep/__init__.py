"""Learners whose values are a torch network. Importing this package loads torch."""

from .._utils.extras import require_extra

require_extra("torch", "a deep learner", extra="torch")
