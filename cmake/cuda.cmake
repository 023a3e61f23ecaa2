# Finds the CUDA toolkit, where there is one.
