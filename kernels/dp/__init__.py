"""Dynamic programming: Bellman backups, policy evaluation and the structure of a model."""
