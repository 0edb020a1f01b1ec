"""The density of the measurements, and the compiled kernels that evaluate it."""
