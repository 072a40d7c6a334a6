"""The ring buffer behind experience replay, in Cython."""
