"""Files that hold fastrl's objects. docs/saving.md has the format and the protocol."""
