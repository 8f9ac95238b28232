"""Machine code from kernels written in Python, through llvmlite, which is Numba's binding of LLVM."""
