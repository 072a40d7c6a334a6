"""Dynamic programming with guaranteed error bounds.

`solvers` and `operators` hold the public functions. `optimum` hands a model to `components`, which
solves its easy parts, or whole to `discounted` or `episodic`. These two and `average` each solve
one criterion: they decide when to stop, and derive the error bound. All three alternate the greedy
sweep of `iteration` with a step from `methods`, which may use `policy_evaluation` and its
`linear_solver`. `long_run` holds the public functions for a policy's Markov chain, and `occupancy`
solves their transposed systems.

Inside this package a row is a valid state-action pair, a policy is a row number for each state,
and value arrays have an extra last entry, 0, for termination. See `kernels.dp.model.Model`.
"""
