"""Tile kernels on a CPU."""
