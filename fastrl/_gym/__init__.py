"""Reading Gymnasium's envs and spaces."""
