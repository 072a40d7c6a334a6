"""The learners that keep a table or linear weights."""
