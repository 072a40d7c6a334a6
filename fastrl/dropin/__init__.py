"""Other libraries' interfaces over fastrl, for programs that change only an import."""
