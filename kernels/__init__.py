"""Hot loops. They take plain arrays, allocate nothing and import nothing from `fastrl`."""
