"""Numerical algorithms in graph ops, loops and tile kernels. Matrices have one batch axis."""
