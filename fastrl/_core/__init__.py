"""What all learners share: `EnvSpec`, `Transitions`, `Collector` and the `Agent` contract."""
