"""Everything that touches Numba or LLVM. The other kernels reach them only through this package."""
