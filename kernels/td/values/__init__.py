"""Where a learner keeps its values: in a table, or in the weights of linear features."""
